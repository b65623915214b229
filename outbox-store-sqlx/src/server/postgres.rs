use std::time::Duration;

use async_trait::async_trait;
use outbox_sql::Error;
use outbox_sql::driver::DbErrorKind::{Login, Unavailable};
use outbox_sql::driver::{DbError, Executor};
use outbox_url::{Host, PostgresUrl, TlsMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection, Postgres};
use sqlx_core::rt;

use super::connector::{Connector, no_login, prepare_tls, within};
use crate::error::classify;
use crate::executor::SqlxExecutor;

/// What the server shows the store's sessions as, unless the URL names them.
const APPLICATION_NAME: &str = "outbox";

#[async_trait]
impl Connector<Postgres> for PostgresUrl {
    fn sqlx_options(&self) -> Result<PgConnectOptions, Error> {
        self.hosts.iter().try_for_each(|host| prepare_tls(&self.tls(host)))?;
        Ok(options(self, &self.hosts[0]).map_err(classify::<Postgres>)?)
    }

    async fn check(&self, connection: &mut PgConnection) -> Result<(), DbError> {
        #[cfg(feature = "tls")]
        if let tls @ outbox_url::Tls { authority: Some(_), .. } = self.tls(&self.hosts[0]) {
            let checked = outbox_url::handshake::check_postgres(&self.hosts[0], &tls).await;
            checked.map_err(|error| classify::<Postgres>(error.into()))?;
        }
        check_session(self, connection).await
    }

    /// As libpq does, it goes on from a host that is down or is not the primary, but not from one
    /// that refuses the login.
    async fn connect(&self) -> Result<(PgConnection, Vec<Host>), DbError> {
        let mut url = self.present(rt::sleep).await.map_err(no_login)?;
        url.application_name.get_or_insert_with(|| APPLICATION_NAME.into());
        let mut failures = Vec::new();
        for host in &url.hosts {
            prepare_tls(&url.tls(host)).map_err(no_login)?;
            match within(url.connect_timeout, connect_to(&url, host)).await {
                Err(error) if error.kind() == Unavailable && url.hosts.len() > 1 => {
                    failures.push(format!("{host}: {}", error.message()));
                }
                outcome => return Ok((outcome?, url.hosts.clone())),
            }
        }
        Err(DbError::new(Unavailable, failures.join(", and ")))
    }

    fn longest_connect(&self) -> Duration {
        self.longest_renewal() + self.connect_timeout * self.hosts.len() as u32
    }
}

async fn connect_to(url: &PostgresUrl, host: &Host) -> Result<PgConnection, DbError> {
    let mut connection = open(url, host).await.map_err(|error| explain(url, host, error))?;
    check_session(url, &mut connection).await?;
    Ok(connection)
}

async fn open(url: &PostgresUrl, host: &Host) -> sqlx::Result<PgConnection> {
    let options = options(url, host)?;
    // sqlx would trust the system's authorities as well as the named one.
    #[cfg(feature = "tls")]
    if let tls @ outbox_url::Tls { authority: Some(_), .. } = url.tls(host)
        && let Some(tunnel) = outbox_url::handshake::Tunnel::open(host, &tls, &url.database).await?
    {
        let options = options.hostaddr(tunnel.address.ip()).port(tunnel.address.port());
        return options.ssl_mode(PgSslMode::Disable).database(&tunnel.token).connect().await;
    }
    options.connect().await
}

fn explain(url: &PostgresUrl, host: &Host, error: sqlx::Error) -> DbError {
    let is_missing =
        matches!(&error, sqlx::Error::Io(io) if io.kind() == std::io::ErrorKind::NotFound);
    let error = classify::<Postgres>(error);
    let message = error.message();
    if is_missing && host.is_socket() {
        DbError::new(Unavailable, format!("could not connect to {host}: there is no socket"))
    } else if message.contains("unsupported startup parameter") {
        DbError::new(Login, message)
    } else if url.verifies_for_channel_binding && message.contains("certificate") {
        DbError::new(Login, format!("{message} (channel_binding=require needs a verified one)"))
    } else {
        error
    }
}

async fn check_session(url: &PostgresUrl, connection: &mut PgConnection) -> Result<(), DbError> {
    if let Some(check) = url.host_check
        && !is_true(connection, check).await?
    {
        let why = "the server is a standby or read-only, which target_session_attrs rules out";
        return Err(DbError::new(Unavailable, why));
    }
    // A pooler can drop `options` without a word. The name has no character that needs escaping.
    if let Some(schema) = &url.schema {
        let check = format!(
            "SELECT current_schema() = '{schema}' OR current_setting('search_path') = '\"{schema}\"'"
        );
        if !is_true(connection, &check).await? {
            return Err(DbError::new(Login, format!("the session is not in the schema {schema}")));
        }
    }
    Ok(())
}

async fn is_true(connection: &mut PgConnection, query: &str) -> Result<bool, DbError> {
    let sql = format!("SELECT 1 WHERE ({query})");
    let mut executor = SqlxExecutor::<Postgres, _>::for_store(connection);
    Ok(executor.batch(&[sql]).await?.iter().any(|rows| !rows.is_empty()))
}

/// sqlx starts from the `PG*` variables. The URL has taken those into account, and overrides them.
fn options(url: &PostgresUrl, host: &Host) -> sqlx::Result<PgConnectOptions> {
    // Only a URL can give sqlx `options` as they stand.
    let mut base: sqlx_core::Url = "postgres://".parse().map_err(sqlx::Error::config)?;
    if !url.options().is_empty() {
        base.query_pairs_mut().append_pair("options", &url.options());
    }
    let tls = url.tls(host);
    let mut options = PgConnectOptions::from_url(&base)?
        .host(&host.name)
        .port(host.port)
        .username(&url.user)
        .password(&url.password(host))
        .database(&url.database)
        .ssl_mode(match tls.mode {
            TlsMode::Disable => PgSslMode::Disable,
            TlsMode::Prefer => PgSslMode::Prefer,
            TlsMode::Require => PgSslMode::Require,
            TlsMode::VerifyCa => PgSslMode::VerifyCa,
            TlsMode::VerifyFull => PgSslMode::VerifyFull,
        })
        // PgBouncer refuses a client that sets this.
        .extra_float_digits(None)
        .disable_statement_logging();
    if let Some(address) = host.address {
        options = options.hostaddr(address);
    }
    if let Some(authority) = tls.authority {
        options = options.ssl_root_cert(authority);
    } else if std::env::var_os("PGSSLROOTCERT").is_some() {
        // sqlx would take `system` for a file's name.
        options = options.ssl_root_cert_from_pem(Vec::new());
    }
    if let Some(identity) = tls.identity {
        options = options.ssl_client_cert(identity.certificate).ssl_client_key(identity.key);
    }
    if let Some(name) = &url.application_name {
        options = options.application_name(name);
    }
    if let Some(capacity) = url.statement_cache {
        options = options.statement_cache_capacity(capacity);
    }
    Ok(options)
}
