//! A consumer process, written as a service would write one.

use std::future::pending;

use anyhow::Result;
use outbox_broker_amqp::Amqp;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_chaos::Entry;
use outbox_consumer::Consumer;
use outbox_core::{Event, Subscriber};
use outbox_harness::with_pool;
use outbox_store_sqlx::{AnyPool, Inbox};
use sqlx::AssertSqlSafe;

use crate::broker::DESTINATION;
use crate::database::{ENTRY_COLUMNS, entry_values};

/// The consumer's name, and that of its group or queue.
pub const NAME: &str = "billing";

/// The type of the events that have no effect.
pub const VIEWED: &str = "account.viewed";

#[derive(serde::Deserialize)]
pub struct Charged(Entry);

impl Event for Charged {
    const TYPE: &str = "account.charged";
    const AGGREGATE: &str = "account";

    fn aggregate_id(&self) -> String {
        self.0.account.to_string()
    }
}

/// Runs until it is killed.
pub async fn run(database: &str, broker: &str) -> Result<()> {
    tracing_subscriber::fmt().with_env_filter("outbox=info").with_ansi(false).init();
    let pool = AnyPool::open(database)?;
    match broker.split_once(':').unwrap_or_default().0 {
        "kafka" => consume(pool, Kafka::from_url(broker)?.subscribe(NAME, [DESTINATION])?).await,
        "nats" => consume(pool, Nats::from_url(broker)?.subscribe(NAME, DESTINATION)?).await,
        _ => consume(pool, Amqp::from_url(broker)?.subscribe(NAME)).await,
    }
}

async fn consume(pool: AnyPool, subscriber: impl Subscriber) -> Result<()> {
    with_pool!(pool, pool => {
        let consumer = Consumer::new(Inbox::named(NAME).store(pool)).on_fn(|cx, Charged(entry)| {
            Box::pin(async move {
                let sql = format!("INSERT INTO effects ({ENTRY_COLUMNS}) VALUES {}", entry_values(&entry));
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(cx.conn()).await?;
                Ok(())
            })
        });
        Ok(consumer.ignore(VIEWED).run(subscriber, pending::<()>()).await?)
    })
}
