//! The consuming side: markers that make an effect happen once, and parked messages.
//!
//! Start at [`Inbox`]. It needs no broker and none of the outbox's tables.

// The entry points.
mod admin;
mod cleanup;
mod first;
mod guard;
mod listing;
mod store;

// What they are made of. Each has its SQL in the `.sql` file of the same name.
mod expiry;
mod markers;
mod messages;
mod queue;
mod search;
mod versions;

mod name;
mod schema;
mod tables;

pub use outbox_core::inbox::{Aggregate, Key, Version};

pub use self::admin::InboxAdmin;
pub use self::cleanup::MarkerCleanup;
pub use self::first::First;
pub use self::guard::Inbox;
pub use self::listing::{ParkedFilter, ParkedMessage, ParkedState, ParkedType};
pub use self::store::{Handling, SqlInbox};
