//! A consumer whose handler needs an endpoint that is down for all aggregates but a few.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use outbox_consumer::{Consumer, Failure};
use outbox_harness::with_pool;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::consuming::{OrderPaid, with_subscriber};
use super::guard::{check_effects, database, effect, inbox};
use super::{milliseconds, pairs};
use crate::broker::{Destination, Headers};
use crate::events::Events;
use crate::lab::{Lab, patiently, watch};
use crate::ledger::Ledger;
use crate::options::{Broker, Database};
use crate::process::Usage;
use crate::report::{Figures, Goal, Metric};

const CONTENDER: &str = "outbox";
/// The aggregate type that needs no endpoint, and how many of its events are timed.
const HEALTHY: &str = "healthy";
const PROBES: usize = 20;

#[derive(Default)]
struct Endpoint {
    is_up: AtomicBool,
    /// The aggregates that have been turned away at least once.
    refused: AtomicUsize,
    healthy_handled: Notify,
}

pub(super) async fn run(lab: &Lab) {
    for (database, broker, pair) in pairs(lab) {
        // A tenth of the aggregates have a second event, whose order is checked.
        let aggregates = lab.options.events.unwrap_or(100_000);
        let events = Events::new(aggregates + aggregates / 10, lab.options.payload, aggregates);
        let scenario = &format!("A dead endpoint, {pair} ({})", events.describe());
        for _ in lab.repeats(1) {
            lab.trial(scenario, CONTENDER, outlast(lab, database, broker, &events)).await;
        }
        lab.report().judge(scenario, CONTENDER, Metric::FreshBesideHeld, Goal::Under(1_000.0));
    }
}

async fn outlast(lab: &Lab, kind: Database, broker: Broker, events: &Events) -> Result<Figures> {
    let (db, source) = (database(lab, kind).await?, Destination::create(lab, broker).await?);
    source.publish_bare(events, Headers::Ours).await?;
    let (ledger, endpoint, done) = (Ledger::new(events), Arc::<Endpoint>::default(), Notify::new());
    let run = async {
        let (ledger, endpoint) = (ledger.clone(), endpoint.clone());
        with_pool!(db.open()?, pool => {
            let consumer = Consumer::new(inbox().store(pool));
            let consumer = consumer.on_async(async move |cx, paid: OrderPaid| {
                if cx.metadata().aggregate_type == HEALTHY {
                    endpoint.healthy_handled.notify_one();
                } else if endpoint.is_up.load(Relaxed) {
                    ledger.note(cx.message().body.as_bytes());
                    sqlx::query(effect(kind)).bind(paid.n).execute(cx.conn()).await?;
                } else {
                    endpoint.refused.fetch_add((cx.attempt() == 1).into(), Relaxed);
                    return Err(Failure::unavailable("the endpoint is down"));
                }
                Ok(())
            });
            with_subscriber!(source, subscriber => consumer.run(subscriber, done.notified()).await?)
        });
        Ok(())
    };
    let measured = async {
        let memory = || Usage::of(std::process::id()).map(|usage| usage.megabytes);
        let refused = async || Ok(endpoint.refused.load(Relaxed));
        watch(events.aggregates / 10, refused).await?;
        let memory_early = memory()?;
        watch(events.aggregates, refused).await?;
        watch(events.count, async || db.int("SELECT count(*) FROM inbox_parked").await).await?;

        let probe = Events { aggregate_type: HEALTHY.into(), ..lab.exactly(1) };
        let mut longest = Duration::ZERO;
        for _ in 0..PROBES {
            let sent = Instant::now();
            let handled = endpoint.healthy_handled.notified().map(anyhow::Ok);
            tokio::try_join!(source.publish_unbatched(&probe), patiently(handled))?;
            longest = longest.max(sent.elapsed());
            sleep(Duration::from_millis(100)).await;
        }
        let memory_late = memory()?;

        endpoint.is_up.store(true, Relaxed);
        let progress = watch(events.count, async || Ok(ledger.distinct())).await?;
        done.notify_one();
        anyhow::Ok(vec![
            (Metric::FreshBesideHeld, milliseconds(longest)),
            (Metric::MemoryEarly, memory_early),
            (Metric::MemoryNow, memory_late),
            (Metric::Rate, progress.rate),
            (Metric::Duplicates, ledger.check()? as f64),
        ])
    };
    let ((), figures) = tokio::try_join!(run, measured)?;
    check_effects(&db, events.count).await?;
    Ok(figures)
}
