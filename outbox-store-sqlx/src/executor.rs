//! Running the outbox's statements on a sqlx connection.

use std::marker::PhantomData;
use std::ops::DerefMut;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use outbox_sql::Dialect;
use outbox_sql::driver::{
    DbError, DbErrorKind, Executor, Param, Row, Statement, TakeRow, Transaction,
};
use sqlx::{Column, Either, TypeInfo};

use crate::Sqlx;
use crate::backend::{Backend, Kind};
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

    /// Returns each statement's rows that `take` leaves, and how many rows they matched in all.
    async fn run(
        &mut self,
        sql: String,
        params: &[Param<'_>],
        take: &mut TakeRow<'_>,
    ) -> Result<(Vec<Vec<Row>>, u64), DbError> {
        let other = |error| DbError::new(DbErrorKind::Other, error);
        let mut stream =
            DB::run(&mut self.connection, sql, params, self.keep_prepared).map_err(other)?;
        let (mut results, mut rows, mut matched) = (Vec::new(), Vec::new(), 0);
        let mut current: Option<(Row, Vec<Kind>)> = None;
        while let Some(item) = stream.try_next().await.map_err(classify::<DB>)? {
            match item {
                Either::Right(raw) => {
                    let (row, kinds) = current.get_or_insert_with(|| describe::<DB>(&raw));
                    row.values.clear();
                    row.values.reserve(kinds.len());
                    DB::read(&raw, kinds, &mut row.values).map_err(other)?;
                    if !take(row) {
                        let values = std::mem::take(&mut row.values);
                        rows.push(Row { names: row.names.clone(), values });
                    }
                }
                Either::Left(result) => {
                    current = None;
                    matched += DB::rows_matched(&result);
                    results.push(std::mem::take(&mut rows));
                }
            }
        }
        Ok((results, matched))
    }
}

/// An empty row with the columns of `raw`, and how to read each.
fn describe<DB: Backend>(raw: &DB::Row) -> (Row, Vec<Kind>) {
    let columns = sqlx::Row::columns(raw);
    let names = columns.iter().map(|column| column.name().to_owned()).collect();
    let kinds = columns.iter().map(|column| DB::kind(column.type_info().name())).collect();
    (Row { names, values: Vec::new() }, kinds)
}

#[async_trait]
impl<DB: Backend, C: DerefMut<Target = DB::Connection> + Send> Executor for SqlxExecutor<DB, C> {
    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        let (_, matched) =
            self.run(statement.sql.to_string(), &statement.params, &mut |_| false).await?;
        Ok(matched)
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        let (results, _) =
            self.run(statement.sql.to_string(), &statement.params, &mut |_| false).await?;
        Ok(results.into_iter().next().unwrap_or_default())
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.run(sql.to_owned(), &[], &mut |_| false).await.map(drop)
    }

    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        self.batch_taking(statements, &mut |_| false).await
    }

    async fn batch_taking(
        &mut self,
        statements: &[String],
        take: &mut TakeRow<'_>,
    ) -> Result<Vec<Vec<Row>>, DbError> {
        let (results, _) = self.run(statements.join(";\n"), &[], take).await?;
        Ok(results)
    }
}

impl<DB: Backend> Transaction<Sqlx> for sqlx::Transaction<'_, DB> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        Box::new(SqlxExecutor::<DB, _>::for_caller(&mut **self))
    }
}
