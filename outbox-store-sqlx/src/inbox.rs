//! Lending a sqlx pool's connections to the inbox, inside a transaction that sqlx knows about.

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{DbError, Executor};
use outbox_sql::inbox::lending::{self, AsLender, Loan};
use sqlx::{AssertSqlSafe, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use crate::executor::{Runner, classify};
use crate::pool::{Lender, Lent};
use crate::{Backend, Sqlx};

impl<DB: Backend> AsLender<Sqlx> for sqlx::Pool<DB> {
    type Connection = DB::Connection;

    fn lender(&self) -> Box<dyn lending::Lender<DB::Connection>> {
        Box::new(Lender(self.clone()))
    }
}

#[async_trait]
impl<DB: Backend> lending::Lender<DB::Connection> for Lender<DB> {
    fn max_size(&self) -> usize {
        self.0.options().get_max_connections() as usize
    }

    async fn lend(&self) -> Result<Box<dyn Loan<DB::Connection>>, DbError> {
        let connection = self.0.acquire().await.map_err(classify::<DB>)?;
        Ok(Box::new(Runner::<DB, _>::for_caller(Lent(Some(connection)))))
    }
}

#[async_trait]
impl<DB: Backend> Loan<DB::Connection> for Runner<DB, Lent<DB>> {
    fn native(&mut self) -> &mut DB::Connection {
        &mut self.connection
    }

    async fn begin(&mut self, script: &str) -> Result<(), DbError> {
        let script = AssertSqlSafe(script).into_sql_str();
        DB::TransactionManager::begin(self.native(), Some(script)).await.map_err(classify::<DB>)?;
        allow_commits::<DB>(self.native(), false).await
    }

    fn depth(&mut self) -> usize {
        DB::TransactionManager::get_transaction_depth(self.native())
    }

    async fn commit(&mut self) -> Result<(), DbError> {
        allow_commits::<DB>(self.native(), true).await?;
        DB::TransactionManager::commit(self.native()).await.map_err(classify::<DB>)
    }

    async fn roll_back(&mut self) -> Result<(), DbError> {
        match (self.depth(), DB::DIALECT) {
            // sqlx has queued a rollback for the failed `begin`, and sends it on release.
            (0, Dialect::Postgres) => Ok(()),
            (0, _) => self.script("ROLLBACK").await,
            _ => {
                DB::TransactionManager::rollback(self.native()).await.map_err(classify::<DB>)?;
                allow_commits::<DB>(self.native(), true).await
            }
        }
    }
}

/// Does nothing except on SQLite.
#[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
async fn allow_commits<DB: Backend>(
    connection: &mut DB::Connection,
    allowed: bool,
) -> Result<(), DbError> {
    #[cfg(feature = "sqlite")]
    if let Some(sqlite) =
        (connection as &mut (dyn std::any::Any + Send)).downcast_mut::<sqlx::SqliteConnection>()
    {
        let mut handle = sqlite.lock_handle().await.map_err(classify::<DB>)?;
        match allowed {
            true => handle.remove_commit_hook(),
            false => handle.set_commit_hook(|| false),
        }
    }
    Ok(())
}
