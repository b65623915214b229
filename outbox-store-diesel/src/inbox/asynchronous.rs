//! The guards and the consumer loop on diesel-async.

use async_trait::async_trait;
use diesel::QueryResult;
use diesel::connection::TransactionManagerStatus;
use diesel_async::pooled_connection::deadpool::{Object, Pool};
use diesel_async::{AsyncConnection, TransactionManager};
use outbox_sql::Error;
use outbox_sql::driver::{DbError, IntoPool};
use outbox_sql::inbox::lending::{AsLender, Lender, Loan};
use outbox_sql::inbox::{Aggregate, Inbox, Key, Version};

use super::{Both, Managed, Open};
use crate::Diesel;
use crate::asynchronous::pool::not_lent;
use crate::connection::{AsConnection, CONNECT_TIMEOUT};
use crate::error::connecting_timed_out;
use crate::lent::Lent;

/// Adds calls on a diesel-async connection to [`Inbox`]. [`Inbox::begin`] and [`Inbox::store`] take
/// a deadpool as it is.
pub trait AsyncInboxExt {
    /// Like [`Inbox::claim`], in the transaction that is open on `connection`. It fails if none is.
    fn claim_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncConnection + Managed> + Send),
        key: Key<'_>,
    ) -> impl Future<Output = Result<bool, Error>> + Send;

    /// Like [`Inbox::advance`], in the transaction that is open on `connection`.
    fn advance_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncConnection + Managed> + Send),
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> impl Future<Output = Result<Version, Error>> + Send;
}

impl AsyncInboxExt for Inbox {
    async fn claim_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncConnection + Managed> + Send),
        key: Key<'_>,
    ) -> Result<bool, Error> {
        let mut open = Open::new(connection.as_connection())?;
        self.claim(&mut open, key).await
    }

    async fn advance_async(
        &self,
        connection: &mut (impl AsConnection<Connection: AsyncConnection + Managed> + Send),
        aggregate: Aggregate<'_>,
        version: i64,
    ) -> Result<Version, Error> {
        let mut open = Open::new(connection.as_connection())?;
        self.advance(&mut open, aggregate, version).await
    }
}

macro_rules! lends {
    ($connection:ty, $begin:expr, $end:expr) => {
        impl AsLender<Diesel> for Pool<$connection> {
            type Connection = $connection;

            fn lender(&self) -> Box<dyn Lender<$connection>> {
                Box::new(Both(self.clone().into_pool(), self.clone()))
            }
        }

        #[async_trait]
        impl Lender<$connection> for Both<Pool<$connection>> {
            fn max_size(&self) -> usize {
                self.1.status().max_size
            }

            async fn lend(&self) -> Result<Box<dyn Loan<$connection>>, DbError> {
                let dialect = self.0.dialect();
                let lent = tokio::time::timeout(CONNECT_TIMEOUT, self.1.get()).await;
                let object = lent.map_err(|_| connecting_timed_out())?;
                let object = object.map_err(|error| not_lent(dialect, error))?;
                Ok(Box::new(Lent::new(dialect, object, |object| drop(Object::take(object)))))
            }
        }

        #[async_trait]
        impl Managed for $connection {
            fn status(&mut self) -> &mut TransactionManagerStatus {
                <Self as AsyncConnection>::TransactionManager::transaction_manager_status_mut(self)
            }

            async fn begin(&mut self, script: &str) -> QueryResult<()> {
                $begin(self, script).await
            }

            async fn end(&mut self, commit: bool) -> QueryResult<()> {
                $end(self, commit).await
            }
        }
    };
}

#[cfg(any(feature = "async-mysql", feature = "async-postgres"))]
async fn end<C: AsyncConnection>(connection: &mut C, commit: bool) -> QueryResult<()> {
    match commit {
        true => C::TransactionManager::commit_transaction(connection).await,
        false => C::TransactionManager::rollback_transaction(connection).await,
    }
}

#[cfg(feature = "async-postgres")]
lends!(
    diesel_async::AsyncPgConnection,
    diesel_async::AnsiTransactionManager::begin_transaction_sql,
    end
);

#[cfg(feature = "async-mysql")]
lends!(
    diesel_async::AsyncMysqlConnection,
    diesel_async::AnsiTransactionManager::begin_transaction_sql,
    end
);

#[cfg(feature = "async-sqlite")]
mod sqlite {
    use super::*;
    use crate::asynchronous::driver::AsyncSqliteConnection;
    use crate::inbox::blocking::{begin_sqlite, end_sqlite};

    async fn begin(connection: &mut AsyncSqliteConnection, script: &str) -> QueryResult<()> {
        let script = script.to_owned();
        connection.spawn_blocking(move |sqlite| begin_sqlite(sqlite, &script)).await
    }

    async fn end(connection: &mut AsyncSqliteConnection, commit: bool) -> QueryResult<()> {
        connection.spawn_blocking(move |sqlite| end_sqlite(sqlite, commit)).await
    }

    lends!(AsyncSqliteConnection, begin, end);
}
