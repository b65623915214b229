//! The guards in the caller's transaction on diesel-async.

use outbox_sql::Error;
use outbox_sql::inbox::{Aggregate, Inbox, Key, Version};

use super::driver::AsyncDriver;
use crate::connection::AsConnection;
use crate::transaction::OpenTransaction;

/// Adds calls on a diesel-async connection to [`Inbox`]. [`Inbox::begin`] and [`Inbox::store`] take
/// a deadpool as it is.
pub trait AsyncInboxExt {
    /// Like [`Inbox::claim`], in the transaction that is open on `connection`. It fails if none is.
    fn claim_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncDriver> + Send),
        key: Key<'_>,
    ) -> impl Future<Output = Result<bool, Error>> + Send;

    /// Like [`Inbox::claim_all`], in the transaction that is open on `connection`.
    fn claim_all_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncDriver> + Send),
        keys: &[Key<'_>],
    ) -> impl Future<Output = Result<Vec<bool>, Error>> + Send;

    /// Like [`Inbox::advance`], in the transaction that is open on `connection`.
    fn advance_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncDriver> + Send),
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> impl Future<Output = Result<Version, Error>> + Send;
}

impl AsyncInboxExt for Inbox {
    async fn claim_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncDriver> + Send),
        key: Key<'_>,
    ) -> Result<bool, Error> {
        let mut transaction = OpenTransaction::for_guard(connection.as_connection())?;
        self.claim(&mut transaction, key).await
    }

    async fn claim_all_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncDriver> + Send),
        keys: &[Key<'_>],
    ) -> Result<Vec<bool>, Error> {
        let mut transaction = OpenTransaction::for_guard(connection.as_connection())?;
        self.claim_all(&mut transaction, keys).await
    }

    async fn advance_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncDriver> + Send),
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> Result<Version, Error> {
        let mut transaction = OpenTransaction::for_guard(connection.as_connection())?;
        self.advance(&mut transaction, aggregate, version).await
    }
}
