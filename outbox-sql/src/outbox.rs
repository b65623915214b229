use std::sync::Arc;

use outbox_core::{EventId, IntoMessage};

use crate::database::Database;
use crate::database::names::TableName;
use crate::driver::transaction::CallerTransaction;
use crate::driver::{IntoPool, Transaction};
use crate::enqueue::{self, Sealed};
use crate::migrate::OUTBOX_SCHEMA;
use crate::{Dialect, Error, SqlStore, Within};

/// Names a set of outbox tables. Writers enqueue through it, and a relay makes its store from it.
///
/// It holds no connection, and is cheap to clone. The default is the table `outbox`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outbox {
    pub(crate) name: Arc<TableName>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { name: Arc::new(TableName { schema: None, name: "outbox".into() }) }
    }
}

/// Shows the table's name, as `[SCHEMA.]NAME`.
impl std::fmt::Display for Outbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

impl Outbox {
    /// The outbox whose pending events are in the table `[SCHEMA.]NAME`. Its other tables are named
    /// after that one. Case matters.
    pub fn in_table(table: &str) -> Result<Self, Error> {
        Ok(Self { name: Arc::new(TableName::parse(table)?) })
    }

    /// Its schema, if its name has one. On MySQL that is its database.
    pub fn schema(&self) -> Option<&str> {
        self.name.schema.as_deref()
    }

    /// Writes an event in the caller's transaction, and returns its id. It is one `INSERT`.
    ///
    /// Update or lock the aggregate's row first: that lock is what orders its events. If an ignored
    /// error has ended the transaction, the event is refused. On MySQL, finding that out takes a
    /// round trip before the insert.
    // Given `&pool`, the compiler says only "types differ in mutability", and quotes the line with
    // the method's name. A generic parameter could have a message of its own, but would move a
    // caller's `&mut Transaction` and so break the second call with it.
    #[rustfmt::skip]
    pub fn enqueue // Pass `&mut tx`: on a pool, the event could commit without the business write.
    <'a, Driver, T: Transaction<Driver>, M: IntoMessage>(
        &'a self,
        transaction: &'a mut T,
        event: M,
    ) -> impl Future<Output = Result<EventId, Error>> + Send + use<'a, Driver, T, M> {
        let mut transaction = CallerTransaction::new(transaction);
        let event = Sealed::new(event);
        async move {
            let event = [event?];
            enqueue::write(&mut transaction, &self.name, &event).await?;
            let [event] = event;
            Ok(event.into_id())
        }
    }

    /// Writes many events, in order and with few statements, and returns their ids. If one of them
    /// is invalid, none is written.
    #[rustfmt::skip]
    pub fn enqueue_all // Pass `&mut tx`: on a pool, the events could commit without the business write.
    <'a, Driver, T: Transaction<Driver>, I: IntoIterator<Item: IntoMessage>>(
        &'a self,
        transaction: &'a mut T,
        events: I,
    ) -> impl Future<Output = Result<Vec<EventId>, Error>> + Send + use<'a, Driver, T, I> {
        let mut transaction = CallerTransaction::new(transaction);
        let events = Sealed::all(events);
        async move {
            let events = events?;
            enqueue::write(&mut transaction, &self.name, &events).await?;
            Ok(events.into_iter().map(Sealed::into_id).collect())
        }
    }

    /// This outbox and a sqlx transaction as an [`Emitter`](outbox_core::Emitter), for code that
    /// also runs in a consumer's handler.
    pub fn within<'a, Driver, T: Transaction<Driver>>(
        &'a self,
        transaction: &'a mut T,
    ) -> Within<'a, Driver, T> {
        Within::new(self, transaction)
    }

    /// The store for a relay or an operator, on a driver's pool. A relay uses up to two
    /// connections for each lane it owns, and two more.
    pub fn store<Driver>(&self, pool: impl IntoPool<Driver>) -> SqlStore {
        SqlStore::new(Database::new(&self.name, pool.into_pool().into()))
    }

    /// The SQL that takes this outbox from schema version `from` to the current one, for teams
    /// that run their own migrations. Version 0 is an empty database.
    pub fn migration_sql(&self, dialect: Dialect, from: u32) -> String {
        OUTBOX_SCHEMA.sql(&self.name, dialect, from)
    }
}
