//! Enqueueing in an open transaction, and making sure that it still is one.
//!
//! A caller can swallow a statement's error. Postgres then answers `COMMIT` with a rollback, which
//! diesel takes for success. MySQL may have rolled back already, after a deadlock, and would
//! commit the next statement alone: an event without its business write.

use diesel::QueryResult;
use diesel::result::DatabaseErrorKind;
use outbox_core::{EventId, IntoMessage};
use outbox_sql::driver::{DbError, DbErrorKind, Executor, Transaction};
use outbox_sql::{Dialect, Error, Outbox};

use crate::Diesel;
use crate::connection::Driver;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The last statement was ours, and succeeded.
    Sound,
    /// The caller has had the connection since.
    Lent,
    /// An enqueue failed, or was dropped halfway.
    Failed,
}

pub(crate) struct Writer<'a, C> {
    outbox: &'a Outbox,
    connection: &'a mut C,
    state: State,
}

impl<'a, C: Driver> Writer<'a, C> {
    /// `connection` has just begun a transaction or a savepoint.
    pub fn new(outbox: &'a Outbox, connection: &'a mut C) -> Self {
        // On MySQL a savepoint also succeeds in an outer transaction that is already gone.
        Self { outbox, connection, state: State::Lent }
    }

    pub fn lend(&mut self) -> &mut C {
        if self.state == State::Sound {
            self.state = State::Lent;
        }
        self.connection
    }

    pub async fn enqueue_all(
        &mut self,
        events: impl IntoIterator<Item: IntoMessage>,
    ) -> Result<Vec<EventId>, Error> {
        let before = std::mem::replace(&mut self.state, State::Failed);
        // Only on MySQL would the insert itself succeed in a transaction that has failed.
        if before == State::Failed || self.executor().dialect() == Dialect::MySql {
            self.verify(before).await?;
        }
        let outbox = self.outbox;
        let result = outbox.enqueue_all(self, events).await;
        self.state = match &result {
            Ok(ids) if !ids.is_empty() => State::Sound,
            Err(Error::Database(_)) => State::Failed,
            _ => before,
        };
        result
    }

    /// Fails unless a commit would keep everything.
    pub async fn check_before_commit(&mut self) -> QueryResult<()> {
        self.verify(self.state).await.map_err(|error| {
            diesel::result::Error::DatabaseError(
                DatabaseErrorKind::Unknown,
                Box::new(error.to_string()),
            )
        })
    }

    async fn verify(&mut self, state: State) -> Result<(), DbError> {
        let lost = || {
            let advice = "an earlier statement failed in this transaction or ended it, so it cannot \
                commit; return every error from the closure, or catch it in a nested transaction";
            DbError::new(DbErrorKind::Other, advice)
        };
        let mut executor = self.executor();
        let probe = match (state, executor.dialect()) {
            (State::Failed, _) => return Err(lost()),
            // diesel itself refuses to go on once SQLite has rolled back.
            (State::Sound, _) | (_, Dialect::Sqlite) => return Ok(()),
            (State::Lent, Dialect::Postgres) => "SELECT 1",
            // Outside a transaction, the savepoint is gone at once.
            (State::Lent, Dialect::MySql) => "SAVEPOINT outbox_open; RELEASE SAVEPOINT outbox_open",
        };
        let probed = executor.script(probe).await;
        probed.map_err(|error| if error.kind() == DbErrorKind::Other { lost() } else { error })
    }
}

impl<C: Driver> Transaction<Diesel> for Writer<'_, C> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        self.connection.executor()
    }
}
