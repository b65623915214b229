use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Error;
use outbox_sql::driver::{DbError, DbErrorKind};
use outbox_url::{MySqlUrl, TlsMode};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{ConnectOptions, MySqlConnection};

use super::connector::{Connector, prepare_tls, within};
use crate::error::classify;

pub(crate) struct MySql {
    url: MySqlUrl,
    /// The last attempt passed the check of the authority, and then the server refused its login.
    login_was_refused: AtomicBool,
}

impl MySql {
    pub fn new(url: MySqlUrl) -> Self {
        Self { url, login_was_refused: AtomicBool::new(false) }
    }

    /// sqlx trusts the system's authorities as well as the named one. MySQL's login depends on
    /// whether the driver itself speaks TLS, so the check takes a connection of its own.
    async fn check_authority(&self) -> Result<(), DbError> {
        #[cfg(feature = "tls")]
        if self.url.tls.authority.is_some() {
            let checked = outbox_url::handshake::check_mysql(&self.url.host, &self.url.tls).await;
            checked.map_err(|error| classify::<sqlx::MySql>(error.into()))?;
        }
        Ok(())
    }

    async fn open(&self) -> Result<MySqlConnection, DbError> {
        // MySQL counts each check as a failed handshake, and blocks a host after a hundred with no
        // login between them. That would shut out the application too.
        if !self.login_was_refused.load(Relaxed) {
            self.check_authority().await?;
        }
        let outcome = self.options().connect().await;
        self.login_was_refused.store(matches!(outcome, Err(sqlx::Error::Database(_))), Relaxed);
        outcome.map_err(|error| match error {
            sqlx::Error::Io(cause) if self.url.host.is_socket() => {
                let socket = &self.url.host.name;
                DbError::new(
                    DbErrorKind::Unavailable,
                    format!("could not connect to {socket}: {cause}"),
                )
            }
            other => classify::<sqlx::MySql>(other),
        })
    }

    /// sqlx's defaults are utf8mb4 and UTC, and no URL changes them.
    fn options(&self) -> MySqlConnectOptions {
        let MySqlUrl { host, user, password, database, tls, statement_cache, .. } = &self.url;
        let mut options = MySqlConnectOptions::new()
            .port(host.port)
            .username(user)
            .ssl_mode(match tls.mode {
                TlsMode::Disable => MySqlSslMode::Disabled,
                TlsMode::Prefer => MySqlSslMode::Preferred,
                TlsMode::Require => MySqlSslMode::Required,
                TlsMode::VerifyCa => MySqlSslMode::VerifyCa,
                TlsMode::VerifyFull => MySqlSslMode::VerifyIdentity,
            })
            .disable_statement_logging();
        options = match host.is_socket() {
            true => options.socket(&host.name),
            false => options.host(&host.name),
        };
        if let Some(password) = password {
            options = options.password(password);
        }
        if let Some(database) = database {
            options = options.database(database);
        }
        if let Some(authority) = &tls.authority {
            options = options.ssl_ca(authority);
        }
        if let Some(identity) = &tls.identity {
            options = options.ssl_client_cert(&identity.certificate).ssl_client_key(&identity.key);
        }
        if let Some(capacity) = statement_cache {
            options = options.statement_cache_capacity(*capacity);
        }
        options
    }
}

#[async_trait]
impl Connector<sqlx::MySql> for MySql {
    fn sqlx_options(&self) -> Result<MySqlConnectOptions, Error> {
        prepare_tls(&self.url.tls)?;
        Ok(self.options())
    }

    async fn check(&self, _: &mut MySqlConnection) -> Result<(), DbError> {
        self.check_authority().await
    }

    async fn connect(&self) -> Result<MySqlConnection, DbError> {
        within(self.url.connect_timeout, self.open()).await
    }

    fn longest_connect(&self) -> Duration {
        self.url.connect_timeout
    }
}
