//! Taking over from another outbox, whose writers go on writing to their own table.
//!
//! The old table's unpublished rows are copied first, while writers run. Then comes the cut-over:
//! the table is locked for as long as it takes to copy the few rows that came since and to create
//! the *bridge*, a trigger that forwards each new row. So no row falls between the two, and every
//! copied row is ahead of every forwarded one.
//!
//! `plan` looks at the old table and makes an [`Adoption`], whose steps are in `adoption`. The
//! triggers are in `bridge.sql`, which also explains the placeholders.

mod adoption;
mod bridge;
mod catalogue;
mod columns;
mod copy;
mod event;
mod mapping;
mod numbering;
mod order;
mod plan;
mod removal;
mod request;
mod script;
mod statements;
mod transaction;
mod zone;

pub use self::adoption::Adoption;
pub(crate) use self::plan::Adopter;
pub use self::removal::BridgeRemoval;
pub use self::request::{Adopt, ExistingRows, OldOutbox};
