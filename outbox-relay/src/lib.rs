//! The outbox relay, on tokio. It carries out what the state machine in `outbox-core` decides.
//!
//! A [`Relay`] delivers from one outbox, and a [`Fleet`] from many.
//!
//! ```no_run
//! # use std::time::Duration;
//! # use outbox_core::{Broker, Store};
//! # async fn serve(store: impl Store + 'static, broker: impl Broker + 'static)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! let relay = outbox_relay::Relay::builder(store, broker)
//!     .destination("shop.{aggregate_type}")?
//!     .start()
//!     .await?;
//! // … run the service …
//! relay.shutdown(Duration::from_secs(10)).await?;
//! # Ok(()) }
//! ```

mod alarm;
mod builder;
mod deadline;
mod driver;
mod fleet;
mod health;
mod link;
mod metrics;
mod notices;
mod nudger;
mod purge;
mod relay;
mod repeats;
mod shared;
mod supervisor;
mod trace;

pub use builder::Builder;
pub use fleet::Fleet;
pub use health::Health;
pub use nudger::Nudger;
pub use outbox_core::relay::{Config, RetryPolicy, Stuck};
pub use outbox_core::wire::{Debezium, InvalidWireOption, Wire};
pub use relay::{Error, Relay};
