//! A service writes an event in its business transaction. A relay delivers it at least once, and in
//! order for each aggregate. A consumer's guard makes its effect happen once.
//!
//! | To | Start at | Features |
//! |---|---|---|
//! | Write events | [`Outbox`], [`Event`], [`Message`] | A store |
//! | Write them with diesel | `OutboxExt`, `AsyncOutboxExt` | A diesel store |
//! | Drop repeats from any producer | [`Inbox`] | A store |
//! | Deliver events from your own process | `Relay` | A store, a broker and `relay` |
//! | Deliver from the outboxes of many schemas | [`Outboxes`], `Fleet` | The same |
//! | Run handlers | `Consumer` | A store, a broker and `consumer` |
//! | Inspect and operate | [`SqlStore`] | A store |
//!
//! No feature is on by default, and each one only adds.
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlx-postgres`, `sqlx-mysql`, `sqlx-sqlite` | A store on sqlx |
//! | `sqlx-tls` | TLS for those. `AnyPool::open` needs it for a URL that names an authority. |
//! | `diesel-postgres`, `diesel-mysql`, `diesel-sqlite` | A store on diesel, with no async runtime |
//! | `diesel-async-postgres`, `diesel-async-mysql`, `diesel-async-sqlite` | A store on diesel-async |
//! | `kafka`, `amqp`, `nats` | A broker: Kafka, RabbitMQ or NATS JetStream |
//! | `relay` | The relay, on tokio |
//! | `consumer` | The consumer loop, on tokio |
//! | `capture-postgres` | Waking the relay from Postgres's write-ahead log |
//! | `otel` | One OpenTelemetry trace from the request through the relay to the consumer |
//! | `archive` | `SqlStore::cleanup_to_archive`, which writes expired history to gzip files |
//! | `metrics` | The backlog's gauges. `relay` and `consumer` turn it on. |
//!
//! The everyday names are at the top, and each module has the rest of what users need from one of
//! the crates behind them. To write a store or a SQL driver, depend on `outbox-ports` or `outbox-sql`
//! itself. For tests, add `outbox-testkit` as a dev-dependency.

pub mod ports;
pub mod sql;

pub use outbox_core::{
    EmitError, Emitter, Event, EventId, IntoMessage, InvalidEvent, Message, Payload, Secret,
};
pub use outbox_sql::driver::{DbError, DbErrorKind};
pub use outbox_sql::inbox::{Inbox, Key};
pub use outbox_sql::{Dialect, Error, Outbox, Outboxes, SqlStore, SqlStores};
#[doc(inline)]
pub use sql::inbox;

#[cfg(any(feature = "sqlx-mysql", feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
#[doc(inline)]
pub use outbox_store_sqlx::{AnyPool, Backend as SqlxBackend, DatabaseUrl, SqlxPool};

#[cfg(any(
    feature = "diesel-mysql",
    feature = "diesel-postgres",
    feature = "diesel-sqlite",
    feature = "diesel-async-mysql",
    feature = "diesel-async-postgres"
))]
#[doc(inline)]
pub use outbox_store_diesel::{block_on, prelude::*};

#[cfg(feature = "amqp")]
#[doc(inline)]
pub use outbox_broker_amqp::Amqp;

/// RabbitMQ's subscriber, and its client library.
#[cfg(feature = "amqp")]
pub mod amqp {
    #[doc(no_inline)]
    pub use outbox_broker_amqp::lapin;
    #[doc(inline)]
    pub use outbox_broker_amqp::{Amqp, AmqpSubscriber};
}

#[cfg(feature = "kafka")]
#[doc(inline)]
pub use outbox_broker_kafka::Kafka;

/// Kafka's subscriber, and its client's configuration.
#[cfg(feature = "kafka")]
pub mod kafka {
    #[doc(no_inline)]
    pub use outbox_broker_kafka::ClientConfig;
    #[doc(inline)]
    pub use outbox_broker_kafka::{Kafka, KafkaSubscriber};
}

#[cfg(feature = "nats")]
#[doc(inline)]
pub use outbox_broker_nats::Nats;

/// NATS JetStream's subscriber, and its client library.
#[cfg(feature = "nats")]
pub mod nats {
    #[doc(no_inline)]
    pub use outbox_broker_nats::async_nats;
    #[doc(inline)]
    pub use outbox_broker_nats::{Nats, NatsSubscriber};
}

#[cfg(feature = "relay")]
#[doc(inline)]
pub use outbox_relay::{self as relay, Fleet, Relay};

#[cfg(feature = "capture-postgres")]
pub use outbox_capture_postgres::Capture;

#[cfg(feature = "consumer")]
#[doc(inline)]
pub use outbox_consumer::{
    self as consumer, Batch, BatchContext, BatchHandler, Consumer, Context, Failure, Handler,
    async_trait,
};

/// The library whose `Registry` the metrics are added to.
#[cfg(feature = "metrics")]
pub use prometheus_client;
