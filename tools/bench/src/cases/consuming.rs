//! The guard and the consumer loop, on sqlx. An event's effect is one inserted row.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_broker_amqp::Amqp;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_consumer::Consumer;
use outbox_core::Event;
use outbox_harness::with_pool;
use outbox_store_sqlx::{AnyPool, Inbox, Key};
use tokio::sync::Notify;

use super::product;
use crate::broker::{Destination, Headers};
use crate::database::Db;
use crate::events::{EVENT_TYPE, Events};
use crate::lab::{Lab, watch};
use crate::ledger::Ledger;
use crate::options::{Broker, Database, chosen, chosen_or_all};
use crate::proxy::intercept;
use crate::report::{Figures, Goal, Metric};

const UNGUARDED: &str = "no guard";
/// Over this many transactions, a pool's one-off requests round away.
const COUNTED: usize = 100;

#[derive(Clone, Copy)]
enum Guard {
    None,
    Begin,
    Claim,
}

fn inbox() -> Inbox {
    Inbox::named("bench")
}

async fn database(lab: &Lab, kind: Database) -> Result<Db> {
    let db = Db::create(lab, kind).await?;
    inbox().migrate(db.open()?).await?;
    db.run("CREATE TABLE effects (n bigint NOT NULL)").await?;
    Ok(db)
}

fn effect(database: Database) -> &'static str {
    let portable = "INSERT INTO effects VALUES (?)";
    database.pick("INSERT INTO effects VALUES ($1)", portable, portable)
}

async fn check_effects(db: &Db, count: usize) -> Result<()> {
    let all = db.int("SELECT count(*) FROM effects").await?;
    let distinct = db.int("SELECT count(DISTINCT n) FROM effects").await?;
    ensure!((all, distinct) == (count, count), "{distinct} of {count} events had {all} effects");
    Ok(())
}

pub(super) async fn guard(lab: &Lab) {
    let guards = [("outbox, Inbox::begin", Guard::Begin), ("outbox, Inbox::claim", Guard::Claim)];
    for database in chosen_or_all(&lab.options.database) {
        let count = lab.events(1000).count;
        let scenario = &format!("Guard, {} ({count} transactions)", database.name());
        for _ in lab.repeats(3) {
            for (name, guard) in guards.into_iter().chain([(UNGUARDED, Guard::None)]) {
                lab.trial(scenario, name, guarded(lab, database, guard, count)).await;
            }
        }
        for (name, _) in guards {
            lab.report().judge(scenario, name, Metric::RoundTrips, Goal::Beyond(1.0, UNGUARDED));
        }
    }
}

async fn guarded(lab: &Lab, kind: Database, guard: Guard, count: usize) -> Result<Figures> {
    let db = database(lab, kind).await?;
    let (pool, mut next) = (db.open()?, 0);
    let mut transact = async |pool: &AnyPool, count| {
        for _ in 0..count {
            next += 1;
            transaction(pool, kind, guard, next).await?;
        }
        anyhow::Ok(next)
    };
    // The first ones connect and prepare.
    let mut done = transact(&pool, 20).await?;
    let mut figures = Vec::new();
    if kind != Database::Sqlite {
        let mut url = db.url();
        let proxy = intercept(&mut url, Duration::ZERO).await?;
        let pool = AnyPool::open(url.as_str())?;
        transact(&pool, 20).await?;
        let before = proxy.requests();
        done = transact(&pool, COUNTED).await?;
        let trips = (proxy.requests() - before) as f64 / COUNTED as f64;
        figures.push((Metric::RoundTrips, trips.round()));
    }
    let start = Instant::now();
    transact(&pool, count).await?;
    figures.insert(0, (Metric::Call, start.elapsed().as_secs_f64() * 1e6 / count as f64));
    check_effects(&db, usize::try_from(done)? + count).await?;
    Ok(figures)
}

async fn transaction(pool: &AnyPool, database: Database, guard: Guard, n: i64) -> Result<()> {
    let (inbox, id) = (inbox(), uuid::Uuid::now_v7().to_string());
    let key = Key::new("bench", &id)?;
    with_pool!(pool, pool => {
        let effect = sqlx::query(effect(database)).bind(n);
        if let Guard::Begin = guard {
            if let Some(mut first) = inbox.begin(&pool, key).await? {
                effect.execute(first.conn()).await?;
                first.commit().await?;
            }
        } else {
            let mut tx = pool.begin().await?;
            if matches!(guard, Guard::None) || inbox.claim(&mut tx, key).await? {
                effect.execute(&mut *tx).await?;
            }
            tx.commit().await?;
        }
    });
    Ok(())
}

#[derive(serde::Deserialize)]
struct OrderPaid {
    n: i64,
    customer: String,
}

impl Event for OrderPaid {
    const TYPE: &str = EVENT_TYPE;
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.customer.clone()
    }
}

pub(super) async fn consumer(lab: &Lab) {
    let databases = chosen(&lab.options.database, &[Database::Postgres]);
    for (database, broker) in product(&databases, &chosen_or_all(&lab.options.broker)) {
        let events = lab.events(10_000);
        let scenario = &format!("Consumer loop, {} ({})", database.name(), events.describe());
        for _ in lab.repeats(3) {
            let contender = &format!("outbox, from {}", broker.name());
            lab.trial(scenario, contender, consume(lab, database, broker, &events)).await;
        }
    }
}

async fn consume(lab: &Lab, kind: Database, broker: Broker, events: &Events) -> Result<Figures> {
    let (db, source) = (database(lab, kind).await?, Destination::create(lab, broker).await?);
    source.publish_bare(events, Headers::Ours).await?;
    let (ledger, done) = (Ledger::new(events), Notify::new());
    let (url, name, stop) = (source.url.as_str(), &source.name, done.notified());
    let run = async {
        with_pool!(db.open()?, pool => {
            let ledger = ledger.clone();
            let consumer = Consumer::new(inbox().store(pool)).on_fn(move |cx, paid: OrderPaid| {
                ledger.note(cx.message().body.as_bytes());
                Box::pin(async move {
                    sqlx::query(effect(kind)).bind(paid.n).execute(cx.conn()).await?;
                    Ok(())
                })
            });
            match broker {
                Broker::Kafka => consumer.run(Kafka::from_url(url)?.subscribe(name, [name])?, stop).await?,
                Broker::Nats => consumer.run(Nats::from_url(url)?.subscribe(name, name)?, stop).await?,
                Broker::Amqp => consumer.run(Amqp::from_url(url)?.subscribe(name), stop).await?,
            }
        });
        Ok(())
    };
    let timed = async {
        let progress = watch(events.count, async || Ok(ledger.distinct())).await;
        done.notify_one();
        progress
    };
    let ((), progress) = tokio::try_join!(run, timed)?;
    check_effects(&db, events.count).await?;
    Ok(vec![(Metric::Rate, progress.rate), (Metric::Duplicates, ledger.check()? as f64)])
}
