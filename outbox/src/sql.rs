//! Writing to, migrating, inspecting and operating an outbox in Postgres, MySQL or SQLite.
//!
//! Start at [`Outbox`] and [`SqlStore`]. The other types are what their methods take and return.

#[doc(inline)]
pub use outbox_sql::{
    Adopt, Adoption, Backlog, BacklogSignal, BridgeRemoval, Checkup, Cleanup, Configure, Count,
    Dialect, DrainState, DrainWatch, Error, EventFilter, ExistingRows, Heads, HeldCause, HeldEvent,
    HeldFilter, HeldState, Job, Migrated, OldOutbox, Outbox, Outboxes, Replay, ReplayRequest,
    ReplaySearch, Role, Settings, SqlStore, SqlStores, Status, Summary, SummaryWatch, Within,
};

/// A database's errors, and the bounds for code that takes any driver's pool or transaction.
///
/// The rest of what it takes to write a driver is in the crate `outbox-sql`.
pub mod driver {
    #[doc(inline)]
    pub use outbox_sql::driver::{DbError, DbErrorKind, DriverPool, IntoPool, Transaction};
}

/// The consuming side: markers that make an effect happen once, and parked messages.
///
/// Start at [`Inbox`](crate::Inbox). It needs no broker and none of the outbox's tables.
pub mod inbox {
    #[doc(inline)]
    pub use outbox_sql::inbox::{
        Aggregate, First, Inbox, InboxAdmin, Key, MarkerCleanup, ParkedFilter, ParkedMessage,
        ParkedState, ParkedType, SqlInbox, Version,
    };
}
