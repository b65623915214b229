//! Running the outbox's statements on a sqlx connection.

use std::marker::PhantomData;
use std::ops::DerefMut;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use outbox_sql::Dialect;
use outbox_sql::driver::{DbError, DbErrorKind, Executor, Param, Row, Statement, Transaction};
use sqlx::Either;

use crate::Sqlx;
use crate::backend::Backend;
use crate::error::classify;

/// Runs statements on whatever `C` holds: the caller's transaction, or a connection of our own.
pub struct SqlxExecutor<DB, C> {
    pub connection: C,
    keep_prepared: bool,
    database: PhantomData<fn() -> DB>,
}

impl<DB: Backend, C: DerefMut<Target = DB::Connection>> SqlxExecutor<DB, C> {
    /// The store's statements carry their ids in their text, and a plan cached while a table was
    /// empty would be ruinous once it is full.
    pub fn for_store(connection: C) -> Self {
        Self { connection, keep_prepared: false, database: PhantomData }
    }

    /// For a connection on which the caller runs statements too.
    pub fn for_caller(connection: C) -> Self {
        // A prepared statement saves a round trip, but is not safe behind every pooler. If the
        // caller's own queries keep theirs on this connection, it is safe here.
        let keep = DB::DIALECT != Dialect::Postgres || DB::keeps_prepared_statements(&connection);
        Self { connection, keep_prepared: keep, database: PhantomData }
    }

    /// Returns each statement's rows, and how many rows they matched in all.
    async fn run(
        &mut self,
        sql: String,
        params: &[Param<'_>],
    ) -> Result<(Vec<Vec<Row>>, u64), DbError> {
        let other = |error| DbError::new(DbErrorKind::Other, error);
        let mut stream =
            DB::run(&mut self.connection, sql, params, self.keep_prepared).map_err(other)?;
        let (mut results, mut rows, mut matched) = (Vec::new(), Vec::new(), 0);
        while let Some(item) = stream.try_next().await.map_err(classify::<DB>)? {
            match item {
                Either::Right(row) => {
                    let names =
                        rows.first().map_or_else(|| names(&row), |it: &Row| it.names.clone());
                    rows.push(Row { names, values: DB::values(&row).map_err(other)? });
                }
                Either::Left(result) => {
                    matched += DB::rows_matched(&result);
                    results.push(std::mem::take(&mut rows));
                }
            }
        }
        Ok((results, matched))
    }
}

fn names(row: &impl sqlx::Row) -> Arc<[String]> {
    row.columns().iter().map(|column| sqlx::Column::name(column).to_owned()).collect()
}

#[async_trait]
impl<DB: Backend, C: DerefMut<Target = DB::Connection> + Send> Executor for SqlxExecutor<DB, C> {
    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        let (_, matched) = self.run(statement.sql.to_string(), &statement.params).await?;
        Ok(matched)
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        let (results, _) = self.run(statement.sql.to_string(), &statement.params).await?;
        Ok(results.into_iter().next().unwrap_or_default())
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.run(sql.to_owned(), &[]).await.map(drop)
    }

    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        let (results, _) = self.run(statements.join(";\n"), &[]).await?;
        Ok(results)
    }
}

impl<DB: Backend> Transaction<Sqlx> for sqlx::Transaction<'_, DB> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        Box::new(SqlxExecutor::<DB, _>::for_caller(&mut **self))
    }
}
