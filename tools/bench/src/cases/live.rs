//! A relay that keeps up: its latency, and whether it lasts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep_until;

use super::{milliseconds, pairs};
use crate::broker::Destination;
use crate::database::Db;
use crate::debezium::{self, Connected, Debezium, Tuning};
use crate::events::Events;
use crate::lab::{Lab, server_url};
use crate::ledger::Ledger;
use crate::options::{Broker, Database, chosen};
use crate::relay::{Mode, Route, Running};
use crate::report::{Figures, Goal, Metric};
use crate::writers::{self, Commit, Writers};

/// Events at a steady rate. Those of the first second warm everything up, and are not timed.
struct Load {
    rate: usize,
    events: Events,
    writers: Writers,
}

impl Load {
    fn new(lab: &Lab, rate: usize, usual: Duration) -> Self {
        let timed = lab.options.duration.unwrap_or(usual).as_secs_f64() * rate as f64;
        let events = lab.exactly(rate + (timed as usize).max(1));
        // Each writer has prepared its statement within the first second.
        let count = lab.options.writers.min(rate);
        Self { rate, events, writers: Writers { count, rate: Some(rate), ..Writers::default() } }
    }

    fn timed<'a>(&self, commits: &'a [Commit]) -> &'a [Commit] {
        &commits[self.rate..]
    }
}

/// Latency runs from the moment a writer learns of its commit until a consumer has the message.
fn figures(commits: &[Commit], ledger: &Ledger) -> Figures {
    let percentile = |percent: usize, since: fn(&Commit) -> Instant| {
        let mut waits = Vec::from_iter(commits.iter().map(|c| ledger.wait(c.n, since(c))));
        waits.sort();
        milliseconds(waits[(waits.len() * percent).div_ceil(100) - 1])
    };
    vec![
        (Metric::P50, percentile(50, |commit| commit.confirmed)),
        (Metric::P99, percentile(99, |commit| commit.confirmed)),
        (Metric::P99FromSending, percentile(99, |commit| commit.sent)),
        (Metric::Commits, writers::rate(commits)),
    ]
}

pub(super) async fn latency(lab: &Lab) {
    for (database, broker, pair) in pairs(lab) {
        for rate in chosen(&lab.options.rate, &[1000, 10]) {
            let busy = rate >= 100;
            let load = &Load::new(lab, rate, Duration::from_secs(if busy { 5 } else { 20 }));
            let timed = load.events.count - rate;
            let scenario = &format!("Latency at {rate}/s, {pair} ({timed} events)");
            let mut debezium = None;
            if busy && (database, broker) == (Database::Postgres, Broker::Kafka) {
                debezium = warm_debezium(lab, scenario, load).await;
            }
            for _ in lab.repeats(if busy { 3 } else { 1 }) {
                for mode in Mode::all_on(database) {
                    lab.trial(scenario, mode.name(), ours(lab, mode, database, broker, load)).await;
                }
                if let Some(debezium) = &mut debezium {
                    lab.trial(scenario, debezium::NAME, theirs(lab, debezium, load)).await;
                }
            }
            for (metric, ratio) in [(Metric::P50, 0.5), (Metric::P99, 1.0)] {
                let goal = Goal::AtMost(ratio, debezium::NAME);
                lab.report().judge(scenario, Mode::Polling.name(), metric, goal);
            }
            // A quiet outbox is polled ten times a second, so only the other modes are judged there.
            for mode in Mode::all_on(database).filter(|&mode| busy || mode != Mode::Polling) {
                lab.report().judge(scenario, mode.name(), Metric::P99, Goal::Under(10.0));
            }
        }
    }
}

pub(super) async fn servers(
    lab: &Lab,
    database: Database,
    broker: Broker,
) -> Result<(Db, Destination)> {
    let (destination, db) =
        (Destination::create(lab, broker).await?, Db::with_outbox(lab, database).await?);
    db.rest().await?;
    Ok((db, destination))
}

async fn ours(
    lab: &Lab,
    mode: Mode,
    database: Database,
    broker: Broker,
    load: &Load,
) -> Result<Figures> {
    let (db, destination) = servers(lab, database, broker).await?;
    let observer = destination.observe(&load.events).await?;
    let mut relay = Running::ready(lab, mode, &db, &Route::new(&db, &destination)).await?;
    let writers = Writers { nudger: relay.nudger(), ..load.writers.clone() };
    let commits = writers.write(&db, &load.events).await?;
    Ok(figures(load.timed(&commits), &observer.complete(|| relay.check_alive()).await?))
}

async fn warm_debezium(lab: &Lab, scenario: &str, load: &Load) -> Option<Debezium> {
    let mut debezium =
        Debezium::if_wanted(lab, scenario, &[debezium::NAME], Tuning::Latency).await?;
    // A trickle takes other paths than a backlog, and the JVM has yet to compile those.
    lab.prepared(scenario, debezium::NAME, theirs(lab, &mut debezium, load)).await?;
    Some(debezium)
}

async fn theirs(lab: &Lab, debezium: &mut Debezium, load: &Load) -> Result<Figures> {
    let trial = async |Connected { worker, db, topic, events }: Connected<'_>| {
        db.rest().await?;
        let observer = topic.observe(&events).await?;
        let commits = load.writers.clone().write(&db, &events).await?;
        Ok(figures(load.timed(&commits), &observer.complete(|| worker.check_alive()).await?))
    };
    debezium.connected(lab, &server_url("TEST_KAFKA_URL")?, &load.events, trial).await
}

pub(super) async fn soak(lab: &Lab) {
    for (database, broker, pair) in pairs(lab) {
        for rate in chosen(&lab.options.rate, &[1000]) {
            let load = Load::new(lab, rate, Duration::from_secs(20 * 60));
            let scenario = &format!("Soak at {rate}/s, {pair} ({})", load.events.describe());
            lab.trial(scenario, "whole run", last(lab, scenario, database, broker, &load)).await;
        }
    }
}

/// Records each tenth of the run as a row of its own.
async fn last(
    lab: &Lab,
    scenario: &str,
    database: Database,
    broker: Broker,
    load: &Load,
) -> Result<Figures> {
    const PARTS: usize = 10;
    let part = (load.events.count - load.rate) / PARTS;
    ensure!(part > 0, "a soak needs at least {PARTS} events; raise --duration");
    let (db, destination) = servers(lab, database, broker).await?;
    let observer = destination.observe(&load.events).await?;
    let mut relay = Running::ready(lab, Mode::Polling, &db, &Route::new(&db, &destination)).await?;
    let size = database.pick(
        "SELECT pg_total_relation_size('outbox')",
        "SELECT CAST(data_length AS SIGNED) FROM information_schema.tables \
         WHERE table_schema = DATABASE() AND table_name = 'outbox'",
        "SELECT sum(pgsize) FROM dbstat WHERE name = 'outbox'",
    );
    let sample = async {
        let (start, mut samples) = (Instant::now(), Vec::new());
        for index in 1..=PARTS {
            let seconds = (index * part) as f64 / load.rate as f64;
            sleep_until((start + Duration::from_secs_f64(1.0 + seconds)).into()).await;
            let usage = relay.check_alive().and_then(|()| relay.usage())?;
            let sample = vec![
                (Metric::MemoryNow, usage.megabytes),
                (Metric::Sockets, usage.sockets as f64),
                (Metric::TableSize, db.int(size).await? as f64 / 1e6),
                (Metric::Behind, db.int("SELECT count(*) FROM outbox").await? as f64),
            ];
            samples.push((format!("until {seconds:.1} s"), sample));
        }
        Ok(samples)
    };
    let (commits, samples) =
        tokio::try_join!(load.writers.clone().write(&db, &load.events), sample)?;
    let ledger = observer.complete(|| relay.check_alive()).await?;
    for ((name, sample), commits) in samples.into_iter().zip(load.timed(&commits).chunks(part)) {
        lab.report().record(scenario, &name, Ok([sample, figures(commits, &ledger)].concat()));
    }
    Ok(figures(load.timed(&commits), &ledger))
}
