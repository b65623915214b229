use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Error;
use outbox_sql::driver::{DbError, DbErrorKind};
use outbox_url::{Host, MySqlUrl, Tls, TlsMode};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::{ConnectOptions, MySqlConnection};
use sqlx_core::rt;

use super::connector::{Connector, no_login, prepare_tls, within};
use crate::error::classify;

pub(crate) struct MySql {
    url: MySqlUrl,
    /// The server that passed the check of the authority at the last attempt, and then refused its
    /// login.
    refused_by: Mutex<Option<(Host, Tls)>>,
}

impl MySql {
    pub fn new(url: MySqlUrl) -> Self {
        Self { url, refused_by: Mutex::default() }
    }

    async fn open(&self, url: &MySqlUrl) -> Result<MySqlConnection, DbError> {
        let refused_by = || self.refused_by.lock().unwrap_or_else(PoisonError::into_inner);
        let server = Some((url.host.clone(), url.tls.clone()));
        // MySQL counts each check as a failed handshake, and blocks a host after a hundred with no
        // login between them. That would shut out the application too.
        if *refused_by() != server {
            check_authority(url).await?;
        }
        // RDS and Entra ask for their tokens unhashed, which only a verified server may have.
        let may_be_token = self.url.has_supplied_password() && url.tls.mode == TlsMode::VerifyFull;
        let outcome = options(url).enable_cleartext_plugin(may_be_token).connect().await;
        *refused_by() = server.filter(|_| matches!(outcome, Err(sqlx::Error::Database(_))));
        outcome.map_err(|error| match error {
            sqlx::Error::Io(cause) if url.host.is_socket() => {
                let socket = &url.host.name;
                DbError::new(
                    DbErrorKind::Unavailable,
                    format!("could not connect to {socket}: {cause}"),
                )
            }
            other => classify::<sqlx::MySql>(other),
        })
    }
}

/// sqlx trusts the system's authorities as well as the named one. MySQL's login depends on
/// whether the driver itself speaks TLS, so the check takes a connection of its own.
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
async fn check_authority(url: &MySqlUrl) -> Result<(), DbError> {
    #[cfg(feature = "tls")]
    if url.tls.authority.is_some() {
        let checked = outbox_url::handshake::check_mysql(&url.host, &url.tls).await;
        checked.map_err(|error| classify::<sqlx::MySql>(error.into()))?;
    }
    Ok(())
}

/// sqlx's defaults are utf8mb4 and UTC, and no URL changes them.
fn options(url: &MySqlUrl) -> MySqlConnectOptions {
    let MySqlUrl { host, user, password, database, tls, statement_cache, .. } = url;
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

#[async_trait]
impl Connector<sqlx::MySql> for MySql {
    fn sqlx_options(&self) -> Result<MySqlConnectOptions, Error> {
        prepare_tls(&self.url.tls)?;
        Ok(options(&self.url))
    }

    async fn check(&self, _: &mut MySqlConnection) -> Result<(), DbError> {
        check_authority(&self.url).await
    }

    async fn connect(&self) -> Result<(MySqlConnection, Vec<Host>), DbError> {
        let url = self.url.present(rt::sleep).await.map_err(no_login)?;
        prepare_tls(&url.tls).map_err(no_login)?;
        let connection = within(url.connect_timeout, self.open(&url)).await?;
        Ok((connection, vec![url.host]))
    }

    fn longest_connect(&self) -> Duration {
        self.url.longest_renewal() + self.url.connect_timeout
    }
}
