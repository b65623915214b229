//! The transaction that is open on a connection, for which diesel has no type.

use outbox_sql::Error;
use outbox_sql::driver::{Executor, Transaction};

use crate::Diesel;
use crate::connection::DieselConnection;

pub(crate) struct OpenTransaction<'a, C> {
    pub connection: &'a mut C,
    /// As for [`Transaction::needs_check`].
    pub needs_check: bool,
}

impl<'a, C: DieselConnection> OpenTransaction<'a, C> {
    /// Fails unless the caller has opened a transaction on `connection`.
    pub fn for_guard(connection: &'a mut C) -> Result<Self, Error> {
        match connection.depth() {
            Some(1..) => Ok(Self { connection, needs_check: true }),
            _ => Err(Error::InvalidSetting(
                "the guard was called outside a transaction, where it could commit without the \
                 effect; call it inside `transaction`"
                    .into(),
            )),
        }
    }
}

impl<C: DieselConnection> Transaction<Diesel> for OpenTransaction<'_, C> {
    fn executor(&mut self) -> Box<dyn Executor + '_> {
        self.connection.executor()
    }

    fn needs_check(&self) -> bool {
        self.needs_check
    }
}
