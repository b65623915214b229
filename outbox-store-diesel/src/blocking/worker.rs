//! A blocking connection on a thread of its own, driven from async code.
//!
//! Connecting, running and closing all happen on that thread. It belongs to no runtime, so a call
//! that never returns delays neither other tasks nor the runtime's shutdown.

use std::sync::mpsc;

use async_trait::async_trait;
use diesel::QueryResult;
use futures_channel::oneshot;
use futures_lite::future::block_on;
use outbox_sql::Dialect;
use outbox_sql::driver::{Connection, DbError, DbErrorKind, Executor, Row, Statement};

use super::driver::BlockingDriver;
use super::permit::Watchdog;
use crate::backend::Database;
use crate::error::classify;

enum Request<C> {
    Run(Box<dyn FnOnce(&mut C) + Send>),
    Recycle,
}

/// The async side. Dropping it closes the connection, once any call under way has returned.
pub(crate) struct Worker<C> {
    requests: mpsc::Sender<Request<C>>,
    /// Present if its connection counts against the store's own limit.
    pub watchdog: Option<Watchdog>,
}

/// The thread's side of a [`Worker`].
pub(crate) struct Requests<C>(mpsc::Receiver<Request<C>>);

impl<C: BlockingDriver> Worker<C> {
    /// Starts a thread, on which `work` gets a connection and has [`Requests::serve`] use it.
    pub async fn start(
        work: impl FnOnce(Requests<C>) -> Result<(), DbError> + Send + 'static,
    ) -> Result<Self, DbError> {
        let (sender, requests) = mpsc::channel();
        let (report, ended) = oneshot::channel();
        std::thread::Builder::new()
            .name("outbox-diesel".into())
            .spawn(move || drop(report.send(work(Requests(requests)))))
            .map_err(|error| DbError::new(DbErrorKind::Unavailable, error))?;
        let worker = Self { requests: sender, watchdog: None };
        match worker.run(C::prepare).await {
            Some(prepared) => {
                prepared.map(|()| worker).map_err(|error| classify(C::DIALECT, error))
            }
            None => Err(ended.await.ok().and_then(Result::err).unwrap_or_else(thread_ended)),
        }
    }

    /// Runs `call` on the connection's thread. `None` means that the thread has ended.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut C) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, result) = oneshot::channel();
        let call = move |connection: &mut C| drop(reply.send(call(connection)));
        self.requests.send(Request::Run(Box::new(call))).ok()?;
        result.await.ok()
    }

    async fn try_run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut C) -> QueryResult<T> + Send + 'static,
    ) -> Result<T, DbError> {
        self.run(call).await.ok_or_else(thread_ended)?.map_err(|error| classify(C::DIALECT, error))
    }
}

fn thread_ended() -> DbError {
    DbError::new(DbErrorKind::Unavailable, "the connection's thread has ended")
}

impl<C: BlockingDriver> Requests<C> {
    /// Works until the worker is recycled or dropped. Returns whether `connection` can be reused.
    pub fn serve(self, connection: &mut C) -> bool {
        for request in self.0 {
            match request {
                Request::Run(call) => call(connection),
                Request::Recycle => return true,
            }
        }
        // diesel has not seen the store's `BEGIN`, so a pool would hand this connection out again in
        // the middle of a transaction. Pools close one whose transaction manager is broken.
        connection.transaction_status().set_in_error();
        false
    }
}

#[async_trait]
impl<C: BlockingDriver> Executor for Worker<C> {
    fn dialect(&self) -> Dialect {
        C::DIALECT
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        let query = C::Backend::owned_query(statement)?;
        self.try_run(move |connection| connection.count(query)).await
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        let query = C::Backend::owned_query(statement)?;
        self.try_run(move |connection| connection.rows(query)).await
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        let sql = sql.to_owned();
        self.try_run(move |connection| connection.batch_execute(&sql)).await
    }

    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        let statements = statements.to_vec();
        let call = move |connection: &mut C| block_on(connection.executor().batch(&statements));
        self.run(call).await.ok_or_else(thread_ended)?
    }
}

impl<C: BlockingDriver> Connection for Worker<C> {
    fn recycle(mut self: Box<Self>) {
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.cancel();
        }
        // If the thread has ended, so has the connection.
        let _ = self.requests.send(Request::Recycle);
    }
}
