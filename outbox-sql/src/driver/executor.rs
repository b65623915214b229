use async_trait::async_trait;

use super::error::DbError;
use super::value::{Row, Statement};
use crate::Dialect;

/// Runs SQL on one connection.
///
/// It must not leave named prepared statements behind on Postgres: through a transaction pooler
/// they reach other clients. Statements with parameters are only ever run inside a transaction.
#[async_trait]
pub trait Executor: Send {
    /// The SQL it speaks.
    fn dialect(&self) -> Dialect;

    /// Runs a statement, and returns the number of rows it matched.
    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError>;

    /// Runs a query.
    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError>;

    /// Runs any number of statements that have no parameters, such as `BEGIN` or a migration.
    async fn script(&mut self, sql: &str) -> Result<(), DbError>;

    /// Runs statements that have no parameters, in order, and returns the rows of each. The first
    /// may be a script, which gets one result or several. Queries start with `SELECT` or `EXECUTE`.
    /// A driver that can do this in one round trip should.
    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        let mut results = Vec::with_capacity(statements.len());
        for sql in statements {
            results.push(if sql.starts_with("SELECT") || sql.starts_with("EXECUTE") {
                self.query(&Statement::plain(sql)).await?
            } else {
                self.script(sql).await.map(|()| Vec::new())?
            });
        }
        Ok(results)
    }

    /// The same as [`batch`](Self::batch), but shows each row to `take` first, and leaves out those
    /// for which it returns true. A driver that gets rows one by one should show each as it comes,
    /// in one `Row` that it fills again and again.
    async fn batch_taking(
        &mut self,
        statements: &[String],
        take: &mut TakeRow<'_>,
    ) -> Result<Vec<Vec<Row>>, DbError> {
        let mut results = self.batch(statements).await?;
        results.iter_mut().for_each(|rows| rows.retain_mut(|row| !take(row)));
        Ok(results)
    }
}

/// See [`Executor::batch_taking`].
pub type TakeRow<'a> = dyn FnMut(&mut Row) -> bool + Send + 'a;

#[async_trait]
impl<E: Executor + ?Sized> Executor for &mut E {
    fn dialect(&self) -> Dialect {
        E::dialect(self)
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        E::execute(self, statement).await
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        E::query(self, statement).await
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        E::script(self, sql).await
    }

    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        E::batch(self, statements).await
    }

    async fn batch_taking(
        &mut self,
        statements: &[String],
        take: &mut TakeRow<'_>,
    ) -> Result<Vec<Vec<Row>>, DbError> {
        E::batch_taking(self, statements, take).await
    }
}
