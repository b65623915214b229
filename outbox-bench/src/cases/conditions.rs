//! Drains under conditions that slow an outbox down, beside the usual one.

use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::time::{Duration, sleep};

use super::drain::{backlog, measure, ours};
use super::{milliseconds, pairs};
use crate::broker::Destination;
use crate::database::{Db, INSERT};
use crate::events::Events;
use crate::lab::{Lab, watch};
use crate::options::{Broker, Case, Database};
use crate::proxy::Proxy;
use crate::relay::{self, Mode, Route, Running};
use crate::report::{Figures, Goal, Metric};

const USUAL: &str = "usual";

/// A case, its name, and the share of the usual rate that it must reach.
type Condition = (Case, &'static str, Option<f64>);

pub(super) fn among(cases: &[Case]) -> Vec<Condition> {
    let all = [
        (Case::Backlog, "10 times the backlog", Some(0.9)),
        (Case::Snapshot, "old snapshot open", Some(0.7)),
        (Case::OpenWriter, "writer left open", None),
        (Case::Delay, "delay to both servers", Some(0.7)),
        (Case::Held, "held backlog", Some(0.5)),
    ];
    all.into_iter().filter(|(case, ..)| cases.contains(case)).collect()
}

pub(super) async fn run(lab: &Lab, conditions: &[Condition]) {
    for (database, broker, pair) in pairs(lab) {
        let events = &lab.events(broker.pick(200_000, 200_000, 30_000));
        let scenario = &format!("Conditions, {pair} ({})", events.describe());
        for _ in lab.repeats(3) {
            lab.trial(scenario, USUAL, ours(lab, database, broker, events)).await;
            for &(case, name, _) in conditions {
                lab.trial(scenario, name, under(lab, case, database, broker, events)).await;
            }
        }
        for &(_, name, share) in conditions {
            if let Some(share) = share {
                lab.report().judge(scenario, name, Metric::Rate, Goal::AtLeast(share, USUAL));
            }
            lab.report().judge(scenario, name, Metric::Memory, Goal::Under(64.0));
        }
    }
}

async fn under(
    lab: &Lab,
    case: Case,
    database: Database,
    broker: Broker,
    events: &Events,
) -> Result<Figures> {
    match case {
        Case::Backlog => ours(lab, database, broker, &lab.exactly(10 * events.count)).await,
        Case::Delay => delayed(lab, database, broker, events).await,
        Case::Held => held(lab, database, broker, events).await,
        Case::OpenWriter => {
            ensure!(database != Database::Sqlite, "on SQLite an open writer stops all others");
            let write = format!("BEGIN; {INSERT} VALUES ('order', 'open', 'order.paid', '{{}}')");
            beside(lab, &write, database, broker, events).await
        }
        _ => {
            let begin = database.pick("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN", "BEGIN");
            let read = format!("{begin}; SELECT count(*) FROM outbox_settings");
            beside(lab, &read, database, broker, events).await
        }
    }
}

/// Drains while `transaction` stays open.
async fn beside(
    lab: &Lab,
    transaction: &str,
    database: Database,
    broker: Broker,
    events: &Events,
) -> Result<Figures> {
    let (db, destination) = backlog(lab, database, broker, events).await?;
    let _open = db.hold(transaction).await?;
    let relay = Running::start(lab, Mode::Polling, &Route::new(&db, &destination)).await?;
    measure(relay, &db, &destination, events).await
}

async fn delayed(
    lab: &Lab,
    database: Database,
    broker: Broker,
    events: &Events,
) -> Result<Figures> {
    let (db, destination) = backlog(lab, database, broker, events).await?;
    let (mut route, delay) = (Route::new(&db, &destination), lab.options.delay);
    let to_broker = Proxy::intercept(&mut route.broker, delay).await?;
    let _to_database = match database {
        Database::Sqlite => None,
        _ => Some(Proxy::intercept(&mut route.database, delay).await?),
    };
    let relay = Running::start(lab, Mode::Polling, &route).await?;
    let figures = measure(relay, &db, &destination, events).await?;
    ensure!(to_broker.bytes() >= events.count * events.bytes, "the relay went round the proxy");
    Ok(figures)
}

/// The destination appears only once the whole backlog is held.
async fn held(lab: &Lab, database: Database, broker: Broker, events: &Events) -> Result<Figures> {
    let destination = Destination::missing(lab, broker).await?;
    let db = Db::with_outbox(lab, database).await?;
    db.load(events).await?;
    let mut relay = Running::start(lab, Mode::Polling, &Route::new(&db, &destination)).await?;
    watch(events.count, async || {
        // Counting reads the whole table.
        sleep(Duration::from_millis(250)).await;
        relay.check_alive().and(db.int("SELECT count(*) FROM outbox_held").await)
    })
    .await?;
    destination.appear().await?;
    measure(relay, &db, &destination, events).await
}

pub(super) async fn hot(lab: &Lab) {
    for (database, broker, pair) in pairs(lab) {
        let events = lab.events(20_000).hot();
        let scenario = &format!("One hot aggregate, {pair} ({})", events.describe());
        for _ in lab.repeats(1) {
            let trial = async {
                let (db, destination) = backlog(lab, database, broker, &events).await?;
                let observer = destination.observe(&events).await?;
                let (route, start) = (Route::new(&db, &destination), Instant::now());
                let mut relay = Running::start(lab, Mode::Polling, &route).await?;
                let ledger = observer.complete(|| relay.check_alive()).await?;
                Ok(vec![
                    (Metric::Rate, ledger.rate(start)),
                    (Metric::First, milliseconds(ledger.wait(0, start))),
                    (Metric::Fresh, milliseconds(ledger.wait(events.count - 1, start))),
                    (Metric::Memory, relay.usage()?.peak_megabytes),
                ])
            };
            lab.trial(scenario, relay::NAME, trial).await;
        }
        lab.report().judge(scenario, relay::NAME, Metric::Memory, Goal::Under(64.0));
    }
}
