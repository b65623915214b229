mod relays;
mod shop;
mod story;

use std::slice::from_ref;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use outbox_broker_amqp::Amqp;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_core::{Broker, Subscriber, Template};
use outbox_store_sqlx::SqlxPool;
use outbox_testkit::MemoryBroker;

use self::shop::Shop;
use self::story::{Stage, say};
use crate::broker::BrokerSettings;
use crate::database::{open_or_create, promptly};
use crate::settings::values;
use crate::signals::Signals;

const DEADLINE: Duration = Duration::from_secs(80);

// These are not settings: an `outbox.toml` for production must not point the demo there.
/// Watch orders survive a rollback and a crash, and get one invoice each; needs no server
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox demo
  outbox demo --database postgres://app@localhost/shop --broker nats://localhost")]
pub struct Args {
    /// Use this database, in tables that the demo creates and drops [default: temporary SQLite]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Use this broker, at a destination that the demo creates [default: one in memory]
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// An option for the broker's client; repeat it for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair, requires = "broker")]
    broker_option: Vec<(String, String)>,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let name = format!("outbox_demo_{:012x}", fastrand::u64(..1 << 48));
        let Self { database, broker, mut broker_option } = self;
        let Some(url) = broker else {
            let broker = MemoryBroker::new();
            let subscriber = broker.subscribe(&name);
            let stage =
                Stage { broker, subscriber, label: "a broker in memory", drops_resends: false };
            return perform(database, &name, stage).await;
        };
        if url.trim().to_ascii_lowercase().starts_with("amqp") {
            broker_option.push(("exchange".into(), name.clone()));
        }
        let settings = BrokerSettings { broker: Some(url), broker_option, ..Default::default() };
        let destination: Template = name.parse()?;
        let left = if let Some(broker) = settings.open_as::<Kafka>(from_ref(&destination))? {
            let subscriber = broker.subscribe(&name, [&name])?;
            let stage = Stage { broker, subscriber, label: "Kafka", drops_resends: false };
            perform(database, &name, stage).await?;
            format!("topic {name}")
        } else if let Some(broker) = settings.open_as::<Amqp>(from_ref(&destination))? {
            let subscriber = broker.subscribe(&name).bind(&name);
            let stage = Stage { broker, subscriber, label: "RabbitMQ", drops_resends: false };
            perform(database, &name, stage).await?;
            format!("exchange and queue {name}")
        } else if let Some(broker) = settings.open_as::<Nats>(from_ref(&destination))? {
            let subscriber = broker.subscribe(&name, &name)?;
            let stage = Stage { broker, subscriber, label: "JetStream", drops_resends: true };
            perform(database, &name, stage).await?;
            format!("stream {}", name.to_uppercase())
        } else {
            // A URL that names no broker at all gets the usual error.
            settings.open(&[])?;
            bail!("the demo cannot read back from this broker; leave out --broker")
        };
        say!("You can delete the demo's {left}.");
        Ok(())
    }
}

/// Tells the story in tables named after `name`, and drops them however it ends.
async fn perform(
    database: Option<String>,
    name: &str,
    stage: Stage<impl Broker + 'static, impl Subscriber>,
) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let url = database
        .unwrap_or_else(|| format!("sqlite://{}", directory.path().join("shop.db").display()));
    let shop = Shop::new(open_or_create(url.parse()?).await?, name)?;
    promptly(stage.broker.probe()).await?;
    promptly(shop.sql("SELECT 1")).await?;
    let story = async {
        match shop.pool.sqlx().clone() {
            SqlxPool::Postgres(pool) => story::tell(&shop, pool, stage).await,
            SqlxPool::MySql(pool) => story::tell(&shop, pool, stage).await,
            SqlxPool::Sqlite(pool) => story::tell(&shop, pool, stage).await,
            _ => bail!("the demo does not know this database"),
        }
    };
    let mut signals = Signals::listen()?;
    let told = tokio::select! {
        told = story => told,
        () = signals.next() => Err(anyhow!("the demo was interrupted")),
        () = tokio::time::sleep(DEADLINE) => Err(anyhow!("the demo got no further; run it with --log-level debug")),
    };
    told.and(promptly(shop.drop_tables()).await)
}
