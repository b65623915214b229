//! What an event is, and the ports that brokers and stores plug into.
//!
//! Everything that a broker's adapter needs is here. Of a store's ports there are only the traits,
//! to write bounds with: the values that cross them are in the crate `outbox-ports`.

#[doc(inline)]
pub use outbox_core::{
    Broker, BrokerError, CommitListener, Envelope, Event, EventId, Finding, Incoming, IntoMessage,
    InvalidEvent, InvalidTemplate, Message, Outcome, Outgoing, Payload, Schedule, Severity, Store,
    StoreError, Subscriber, Template, Timestamp, limits,
};

/// What [`Broker::send`] takes.
pub mod run {
    #[doc(inline)]
    pub use outbox_core::run::{Receipt, Run};
}

/// What the guards take and say, and the port behind the consumer loop.
pub mod inbox {
    #[doc(inline)]
    pub use outbox_core::inbox::{Aggregate, InboxError, InboxStore, Key, Version};
}

/// A relay's configuration, which a test's rig takes too, and its report of an event that failed.
pub mod relay {
    #[doc(inline)]
    pub use outbox_core::relay::{Config, RetryPolicy, Stuck};
}

/// The port behind the relay, and the parts of a [`Stuck`](relay::Stuck) event's report.
pub mod store {
    #[doc(inline)]
    pub use outbox_core::store::{Failures, Setback, Store, StoreError, Until};
    #[doc(inline)]
    pub use outbox_core::store_set::{Listed, StoreSet};
}
