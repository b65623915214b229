//! The consumer loop on sqlx, beside the same work written by hand, and beside its broker alone.

use anyhow::{Result, bail};
use outbox_consumer::{Batch, Consumer};
use outbox_core::inbox::Key;
use outbox_core::{Event, Incoming, Subscriber};
use outbox_harness::with_pool;
use sqlx::PgPool;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use super::guard::{check_effects, database, effect, inbox};
use super::product;
use crate::broker::{Destination, Headers};
use crate::events::{EVENT_TYPE, Events};
use crate::lab::{Lab, watch};
use crate::ledger::Ledger;
use crate::options::{Broker, Database, chosen, chosen_or_all};
use crate::report::{Figures, Goal, Metric};

const SINGLE: &str = "outbox, single handler";
const BATCH: &str = "outbox, batch handler";
const BY_HAND: &str = "by hand, with only the marker's insert";
const BROKER_ALONE: &str = "the broker alone";

/// The faster contenders get this many times the events, so that their trials are long enough.
const MORE_EVENTS: usize = 5;
/// The loop's own limits under its defaults, with a pool of ten.
const WORKERS: usize = 8;
const MOST_UNACKNOWLEDGED: usize = 1_000;

const INSERT_MARKER: &str = "INSERT INTO inbox (consumer, source, event_id, handled_at) \
    VALUES ('bench', $1, $2, (date_part('epoch', statement_timestamp()) * 1000000)::bigint) \
    ON CONFLICT DO NOTHING";
const INSERT_EFFECTS: &str = "INSERT INTO effects SELECT * FROM unnest($1::bigint[])";

#[derive(serde::Deserialize)]
pub(super) struct OrderPaid {
    pub n: i64,
    customer: String,
}

impl Event for OrderPaid {
    const TYPE: &str = EVENT_TYPE;
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.customer.clone()
    }
}

/// Evaluates `$body` with a subscriber to `$source`, whose type depends on the broker.
macro_rules! with_subscriber {
    ($source:expr, $subscriber:ident => $body:expr) => {{
        let (url, name) = ($source.url.as_str(), &$source.name);
        match $source.kind {
            $crate::options::Broker::Kafka => {
                let $subscriber =
                    outbox_broker_kafka::Kafka::from_url(url)?.subscribe(name, [name])?;
                $body
            }
            $crate::options::Broker::Nats => {
                let $subscriber = outbox_broker_nats::Nats::from_url(url)?.subscribe(name, name)?;
                $body
            }
            $crate::options::Broker::Amqp => {
                let $subscriber = outbox_broker_amqp::Amqp::from_url(url)?.subscribe(name);
                $body
            }
        }
    }};
}
pub(super) use with_subscriber;

pub(super) async fn run(lab: &Lab) {
    let databases = chosen(&lab.options.database, &[Database::Postgres]);
    for (database, broker) in product(&databases, &chosen_or_all(&lab.options.broker)) {
        let few = lab.events(10_000);
        let many = lab.exactly(few.count * MORE_EVENTS);
        let (from, to) = (broker.name(), database.name());
        let scenario = &format!("Consumer loop, {from} to {to} ({})", few.describe());
        let contenders = [(SINGLE, &few), (BROKER_ALONE, &many), (BY_HAND, &few), (BATCH, &many)];
        for _ in lab.repeats(3) {
            for (name, events) in contenders {
                // The statements of these two are written for Postgres.
                if database == Database::Postgres || ![BY_HAND, BATCH].contains(&name) {
                    lab.trial(scenario, name, consume(lab, database, broker, name, events)).await;
                }
            }
        }
        lab.report().judge(scenario, SINGLE, Metric::Rate, Goal::AtLeast(0.85, BY_HAND));
        lab.report().judge(scenario, BATCH, Metric::Rate, Goal::AtLeast(8.0, SINGLE));
    }
}

async fn consume(
    lab: &Lab,
    kind: Database,
    broker: Broker,
    contender: &str,
    events: &Events,
) -> Result<Figures> {
    let (db, source) = (database(lab, kind).await?, Destination::create(lab, broker).await?);
    source.publish_bare(events, Headers::Ours).await?;
    let (ledger, done) = (Ledger::new(events), Notify::new());
    let postgres = || PgPool::connect_lazy(db.url().as_str());
    let run = async {
        let (ledger, stop) = (ledger.clone(), done.notified());
        with_subscriber!(source, subscriber => match contender {
            SINGLE => with_pool!(db.open()?, pool => {
                let consumer = Consumer::new(inbox().store(pool));
                let consumer = consumer.on_async(async move |cx, paid: OrderPaid| {
                    ledger.note(cx.message().body.as_bytes());
                    sqlx::query(effect(kind)).bind(paid.n).execute(cx.conn()).await?;
                    Ok(())
                });
                consumer.run(subscriber, stop).await?
            }),
            BATCH => {
                let consumer = Consumer::new(inbox().store(postgres()?));
                let consumer = consumer.on_batch_async(async move |cx, batch: Batch<OrderPaid>| {
                    batch.iter().for_each(|(it, _)| ledger.note(it.message().body.as_bytes()));
                    let numbers = Vec::from_iter(batch.iter().map(|(_, paid)| paid.n));
                    sqlx::query(INSERT_EFFECTS).bind(numbers).execute(cx.conn()).await?;
                    Ok(())
                });
                consumer.run(subscriber, stop).await?
            }
            BY_HAND => by_hand(subscriber, postgres()?, ledger, events.count).await?,
            _ => only_acknowledge(subscriber, ledger, events.count).await?,
        });
        Ok(())
    };
    let timed = async {
        let progress = watch(events.count, async || Ok(ledger.distinct())).await;
        done.notify_one();
        progress
    };
    let ((), progress) = tokio::try_join!(run, timed)?;
    if contender != BROKER_ALONE {
        check_effects(&db, events.count).await?;
    }
    Ok(vec![(Metric::Rate, progress.rate), (Metric::Duplicates, ledger.check()? as f64)])
}

async fn only_acknowledge(
    mut subscriber: impl Subscriber,
    ledger: Ledger,
    count: usize,
) -> Result<()> {
    while ledger.distinct() < count {
        let (receipt, message) = subscriber.receive().await?;
        ledger.note(message.body.as_bytes());
        subscriber.acknowledge(receipt);
    }
    subscriber.close().await;
    Ok(())
}

/// Each aggregate goes to one worker, which keeps it in order. Nothing is retried or parked.
async fn by_hand<B: Subscriber>(
    mut subscriber: B,
    pool: PgPool,
    ledger: Ledger,
    count: usize,
) -> Result<()> {
    let (committed, mut receipts) = mpsc::unbounded_channel();
    let mut tasks = JoinSet::new();
    let workers = [(); WORKERS].map(|()| {
        let (worker, mut messages) = mpsc::unbounded_channel::<(B::Receipt, Incoming)>();
        let (pool, ledger, committed) = (pool.clone(), ledger.clone(), committed.clone());
        tasks.spawn(async move {
            while let Some((receipt, message)) = messages.recv().await {
                let _ = committed.send(apply(&pool, &ledger, message).await.map(|()| receipt));
            }
        });
        worker
    });
    let mut unacknowledged = 0;
    while unacknowledged > 0 || ledger.distinct() < count {
        tokio::select! {
            biased;
            Some(receipt) = receipts.recv() => {
                subscriber.acknowledge(receipt?);
                unacknowledged -= 1;
            }
            received = subscriber.receive(), if unacknowledged < MOST_UNACKNOWLEDGED => {
                let (receipt, message) = received?;
                let aggregate = message.attribute("subject").unwrap_or_default().bytes();
                let worker = &workers[aggregate.map(usize::from).sum::<usize>() % WORKERS];
                if worker.send((receipt, message)).is_err() {
                    bail!("a worker has ended");
                }
                unacknowledged += 1;
            }
        }
    }
    subscriber.close().await;
    Ok(())
}

async fn apply(pool: &PgPool, ledger: &Ledger, message: Incoming) -> Result<()> {
    let key = Key::of(&message)?;
    let paid: OrderPaid = serde_json::from_slice(message.body.as_bytes())?;
    let mut tx = pool.begin().await?;
    let marker = sqlx::query(INSERT_MARKER).bind(key.source()).bind(key.id());
    if marker.execute(&mut *tx).await?.rows_affected() == 1 {
        ledger.note(message.body.as_bytes());
        sqlx::query(effect(Database::Postgres)).bind(paid.n).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}
