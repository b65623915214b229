//! Enqueueing in an open transaction. A caller can swallow a statement's error, so the transaction
//! is checked before an insert or the commit, unless the last statement was our own.

use diesel::QueryResult;
use diesel::result::DatabaseErrorKind;
use outbox_core::{EventId, IntoMessage};
use outbox_sql::driver::{DbError, DbErrorKind};
use outbox_sql::{Dialect, Error, Outbox};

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
        // Postgres itself refuses an insert in a transaction that has failed.
        if before == State::Failed || self.connection.executor().dialect() != Dialect::Postgres {
            self.verify(before).await?;
        }
        let result =
            self.outbox.enqueue_all_unchecked(&mut *self.connection.executor(), events).await;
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
        match state {
            State::Sound => Ok(()),
            State::Lent => self.connection.executor().check_transaction().await,
            State::Failed => {
                let why = "an earlier enqueue failed, so this transaction cannot commit; return \
                    every error from the closure, or catch it in a nested transaction";
                Err(DbError::new(DbErrorKind::Other, why))
            }
        }
    }
}
