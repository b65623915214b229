//! What it takes to connect to one kind of server.

use std::time::Duration;

use async_trait::async_trait;
use outbox_core::silence::unless_silent;
use outbox_sql::Error;
use outbox_sql::driver::{DbError, DbErrorKind};
use outbox_url::{Host, Tls};
use sqlx_core::rt;

use crate::backend::Backend;
use crate::error::connecting_timed_out;

type Options<DB> = <<DB as sqlx::Database>::Connection as sqlx::Connection>::Options;

/// Connects to the server that one URL names.
#[async_trait]
pub(crate) trait Connector<DB: Backend>: Send + Sync + 'static {
    /// As much of the URL as sqlx can honour itself.
    fn sqlx_options(&self) -> Result<Options<DB>, Error>;

    /// Checks the rest, on a connection that sqlx has made with those options.
    async fn check(&self, connection: &mut DB::Connection) -> Result<(), DbError>;

    /// Makes a connection just as the URL says now. It also returns the hosts that the URL names.
    async fn connect(&self) -> Result<(DB::Connection, Vec<Host>), DbError>;

    /// The longest that `connect` waits for its password and for silent servers.
    fn longest_connect(&self) -> Duration;
}

/// Makes sure that this build can do what `tls` asks.
#[cfg(feature = "tls")]
pub(super) fn prepare_tls(tls: &Tls) -> Result<(), Error> {
    if tls.mode == outbox_url::TlsMode::VerifyCa {
        outbox_url::handshake::install_provider();
    }
    Ok(())
}

#[cfg(not(feature = "tls"))]
pub(super) fn prepare_tls(tls: &Tls) -> Result<(), Error> {
    match tls.authority {
        Some(_) => Err(crate::error::missing_feature("the means to trust one authority", "tls")),
        None => Ok(()),
    }
}

pub(super) fn no_login(error: impl std::fmt::Display) -> DbError {
    DbError::new(DbErrorKind::Login, error.to_string())
}

pub(super) async fn within<T>(
    limit: Duration,
    connecting: impl Future<Output = Result<T, DbError>>,
) -> Result<T, DbError> {
    unless_silent(|| rt::sleep(limit), connecting).await.ok_or_else(connecting_timed_out)?
}
