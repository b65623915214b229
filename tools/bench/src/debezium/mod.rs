//! Debezium's Postgres connector with its outbox event router, as a contender.
//!
//! A slot decodes the whole server's log even while its reader is frozen, so none may outlast its
//! trial. Each trial has a connector and a slot of its own, which start at the end of the log. The
//! worker stays, with its compiled code, and is frozen in between.

mod worker;

use std::time::Duration;

use anyhow::Result;
use url::Url;

pub(crate) use self::worker::Tuning;
use self::worker::Worker;
use crate::broker::Destination;
use crate::cpu::CpuMeter;
use crate::database::Db;
use crate::events::Events;
use crate::lab::{Lab, server_url, watch};
use crate::options::{Broker, Database};
use crate::proxy::{check_used, intercept};
use crate::report::{Figures, Metric};

pub(crate) const NAME: &str = "Debezium, tuned";

/// The outbox table of Debezium's manual, with `json` for `jsonb`: it is cheaper, and keeps bytes.
const TABLE: &str = "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), \
    aggregate_type varchar(255) NOT NULL, aggregate_id varchar(255) NOT NULL, \
    event_type varchar(255) NOT NULL, payload json); \
    CREATE PUBLICATION debezium FOR TABLE outbox WITH (publish = 'insert')";

/// A warm worker that costs nothing between its trials.
pub(crate) struct Debezium(Worker);

/// What one trial runs on.
pub(crate) struct Connected<'a> {
    pub worker: &'a mut Worker,
    pub db: Db,
    pub topic: Destination,
    /// The trial's events, changed so that the router sends them to `topic`.
    pub events: Events,
}

impl Debezium {
    /// Starts it and warms it up, if one of `contenders` is wanted. A failure is recorded.
    pub async fn if_wanted(
        lab: &Lab,
        scenario: &str,
        contenders: &[&str],
        tuning: Tuning,
    ) -> Option<Self> {
        let wanted = contenders.iter().find(|name| lab.wants(scenario, name))?;
        let start = async {
            let mut debezium = Self(Worker::start(lab, tuning).await?);
            // Twice, because the JVM discards some compiled code when a first connector stops.
            let half = lab.exactly(lab.options.debezium_warmup.div_ceil(2));
            for _ in 0..2 {
                lab.scope(debezium.drain(lab, &half, Duration::ZERO)).await?;
            }
            Ok(debezium)
        };
        lab.prepared(scenario, wanted, start).await
    }

    /// Runs `trial` beside a new connector that has caught up, and that reaches Kafka at `kafka`.
    pub async fn connected(
        &mut self,
        lab: &Lab,
        kafka: &Url,
        events: &Events,
        trial: impl AsyncFnOnce(Connected<'_>) -> Result<Figures>,
    ) -> Result<Figures> {
        let worker = &mut self.0;
        let topic = Destination::create(lab, Broker::Kafka).await?;
        let events = Events { aggregate_type: topic.name.clone(), ..events.clone() };
        let db = Db::create(lab, Database::Postgres).await?;
        db.run(TABLE).await?;
        let name = topic.name.clone();
        let own = format!("name={name}\nproducer.override.bootstrap.servers={}", kafka.authority());

        worker.thaw().await?;
        let figures = match worker.connect(&db, &[own]).await {
            Ok(()) => Box::pin(trial(Connected { worker, db, topic, events })).await,
            Err(error) => Err(error),
        };
        // A trial that failed may have left it frozen.
        let removed = worker.thaw().await.and(worker.remove(&name).await);
        let frozen = worker.freeze().await;
        figures.and_then(|figures| removed.and(frozen).map(|()| figures))
    }

    /// Times a drain, with `delay` added to each round trip to Kafka.
    pub async fn drain(&mut self, lab: &Lab, events: &Events, delay: Duration) -> Result<Figures> {
        let mut kafka = server_url("TEST_KAFKA_URL")?;
        let proxy = if delay.is_zero() { None } else { Some(intercept(&mut kafka, delay).await?) };
        let trial = async |Connected { worker, db, topic, events }: Connected<'_>| {
            prime(lab, worker, &db, &events).await?;
            // Frozen, it lets a backlog build up.
            worker.freeze().await?;
            db.load(&events).await?;
            let meter = CpuMeter::start(&db, &topic, proxy.is_some());
            let before = worker.usage()?;
            worker.thaw().await?;
            let stored = async || worker.check_alive().and(topic.stored().await);
            let progress = watch(events.count, stored).await?;
            let after = worker.usage()?;
            let cpu = meter.figures(after.cpu_seconds - before.cpu_seconds, events.count);
            check_used(proxy.as_ref(), events.count * events.bytes)?;
            let mut figures =
                vec![(Metric::Rate, progress.rate), (Metric::Memory, after.peak_megabytes)];
            figures.extend(cpu);
            figures.push((Metric::Duplicates, topic.verify(&events).await? as f64));
            Ok(figures)
        };
        self.connected(lab, &kafka, events, trial).await
    }
}

/// Gives a new connector a tenth as many `events` to move untimed, so that it is not charged for
/// what a long-running one does only once.
async fn prime(lab: &Lab, worker: &mut Worker, db: &Db, events: &Events) -> Result<()> {
    let topic = Destination::create(lab, Broker::Kafka).await?;
    let count = events.count.div_ceil(10);
    db.load(&Events { count, aggregate_type: topic.name.clone(), ..events.clone() }).await?;
    watch(count, async || worker.check_alive().and(topic.stored().await)).await?;
    db.run("TRUNCATE outbox").await
}

/// Debezium on tables of the caller's own, for comparing what it sends with what we send.
pub struct Routers {
    worker: Worker,
    db: Db,
}

impl Routers {
    /// Runs `schema` in a new database, and starts a connector for each of `connectors`. The
    /// database and the slots are dropped at the end of the current scope.
    pub async fn start(lab: &Lab, schema: &str, connectors: &[String]) -> Result<Self> {
        let db = Db::create(lab, Database::Postgres).await?;
        db.run(schema).await?;
        let mut worker = Worker::start(lab, Tuning::Throughput).await?;
        worker.connect(&db, connectors).await?;
        Ok(Self { worker, db })
    }

    /// The database's URL.
    pub fn database(&self) -> String {
        self.db.url().into()
    }

    /// Fails if the worker or a connector has.
    pub fn check_alive(&mut self) -> Result<()> {
        self.worker.check_alive()
    }
}
