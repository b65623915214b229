//! Enqueueing in a transaction that we opened and will commit.
//!
//! The caller can ignore an error that has ended the transaction. So it is checked before each
//! insert and before the commit, unless the last statement was our own.

use diesel::QueryResult;
use diesel::result::DatabaseErrorKind;
use outbox_core::{EventId, IntoMessage};
use outbox_sql::driver::{DbError, DbErrorKind};
use outbox_sql::{Error, Outbox};

use crate::connection::DieselConnection;
use crate::transaction::OpenTransaction;

/// What is known about the transaction.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The last statement was ours, and succeeded.
    Open,
    /// The caller may have run statements since.
    Unknown,
    /// An enqueue failed, or was dropped halfway.
    Failed,
}

pub(crate) struct Writer<'a, C> {
    outbox: &'a Outbox,
    connection: &'a mut C,
    state: State,
}

impl<'a, C: DieselConnection> Writer<'a, C> {
    /// `connection` has just begun a transaction or a savepoint.
    pub fn new(outbox: &'a Outbox, connection: &'a mut C) -> Self {
        // On MySQL a savepoint also succeeds in an outer transaction that is already gone.
        Self { outbox, connection, state: State::Unknown }
    }

    /// The connection, for the caller's own statements.
    pub fn connection(&mut self) -> &mut C {
        if self.state == State::Open {
            self.state = State::Unknown;
        }
        self.connection
    }

    pub async fn enqueue_all(
        &mut self,
        events: impl IntoIterator<Item: IntoMessage>,
    ) -> Result<Vec<EventId>, Error> {
        // It stays failed if this future is dropped.
        let before = std::mem::replace(&mut self.state, State::Failed);
        if before == State::Failed {
            return Err(enqueue_failed().into());
        }
        let needs_check = before == State::Unknown;
        let mut transaction = OpenTransaction { connection: &mut *self.connection, needs_check };
        let result = self.outbox.enqueue_all(&mut transaction, events).await;
        self.state = match &result {
            Ok(ids) if !ids.is_empty() => State::Open,
            Err(Error::Database(_)) => State::Failed,
            // No statement was run.
            _ => before,
        };
        result
    }

    /// Fails unless a commit would keep everything.
    pub async fn check_before_commit(&mut self) -> QueryResult<()> {
        let checked = match self.state {
            State::Open => Ok(()),
            State::Unknown => self.connection.executor().check_transaction().await,
            State::Failed => Err(enqueue_failed()),
        };
        checked.map_err(|error| {
            let message = Box::new(error.to_string());
            diesel::result::Error::DatabaseError(DatabaseErrorKind::Unknown, message)
        })
    }
}

fn enqueue_failed() -> DbError {
    let why = "an earlier enqueue failed, so this transaction cannot commit; return every error \
               from the closure, or catch it in a nested transaction";
    DbError::new(DbErrorKind::Other, why)
}
