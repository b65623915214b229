//! Many outboxes in one process: what they cost when idle, and how long a fresh event of one waits
//! while another drains a backlog.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_sql::Outbox;
use tokio::time::sleep_until;

use super::idle::each_second;
use super::{milliseconds, pairs};
use crate::broker::Destination;
use crate::cpu::database_seconds;
use crate::database::Db;
use crate::events::{EVENT_TYPE, Events};
use crate::lab::{Lab, until, watch};
use crate::options::{Broker, Database};
use crate::process::Measured;
use crate::proxy::intercept;
use crate::relay::{Mode, Route, Running, outbox_command};
use crate::report::{Figures, Goal, Metric};
use crate::writers::schedule;

const ONE: &str = "outbox, one schema";
const MANY: &str = "outbox, many schemas";
/// Long enough to take in about one pass over a tenant's history.
const IDLE_FOR: Duration = Duration::from_secs(10);
/// Fresh events go on for as long as a drain at this rate would.
const SLOW_DRAIN: usize = 60_000;

pub(super) async fn run(lab: &Lab) {
    // It counts connections as Postgres shows them.
    for (_, broker, pair) in pairs(lab).filter(|(database, ..)| *database == Database::Postgres) {
        let backlog = lab.events(broker.pick(1_000_000, 1_000_000, 100_000));
        let rate = lab.options.rate.first().copied().unwrap_or(50);
        let scenario = &format!(
            "{} tenants, {pair} (one drains {}; the others get {rate}/s)",
            lab.options.tenants,
            backlog.describe()
        );
        let prepared = async {
            let tenants = Tenants::create(lab, broker).await?;
            lab.trial(scenario, ONE, tenants.idle_alone(lab)).await;
            lab.trial(scenario, MANY, tenants.idle(lab)).await;
            for _ in lab.repeats(3) {
                lab.trial(scenario, MANY, tenants.busy(lab, &backlog, rate)).await;
            }
            Ok(())
        };
        lab.prepared(scenario, "the schemas", prepared).await;
        for (metric, goal) in [
            (Metric::Started, Goal::Under(10.0)),
            (Metric::IdleRequests, Goal::AtMost(3.0, ONE)),
            (Metric::Connections, Goal::Under(17.0)),
            (Metric::Memory, Goal::Under(100.0)),
            (Metric::P99, Goal::Under(250.0)),
        ] {
            lab.report().judge(scenario, MANY, metric, goal);
        }
    }
}

/// The table `outbox`, which gets the backlog, and the others in schemas of their own.
struct Tenants {
    db: Db,
    broker: Broker,
    others: Vec<String>,
}

impl Tenants {
    async fn create(lab: &Lab, broker: Broker) -> Result<Self> {
        let db = Db::with_outbox(lab, Database::Postgres).await?;
        let others = Vec::from_iter((1..lab.options.tenants).map(|n| format!("tenant_{n}.outbox")));
        let pool = db.open()?;
        for table in &others {
            Outbox::in_table(table)?.store(pool.clone()).migrate().await?;
        }
        db.rest().await?;
        Ok(Self { db, broker, others })
    }

    fn tables(&self) -> impl Iterator<Item = &str> {
        self.others.iter().map(String::as_str).chain(["outbox"])
    }

    /// Starts a relay, and returns it once every outbox has its heartbeat, which follows its check.
    async fn start(&self, lab: &Lab, route: &Route, to: &Destination) -> Result<Running> {
        let name = format!("r{:x}", fastrand::u32(..));
        let mut command = outbox_command(lab, &route.database)?;
        command.env("OUTBOX_BROKER", route.broker.as_str());
        command.args(["relay", "--destination", &to.name, "--name", &name]);
        command.args(["--table", "outbox", "--table", "tenant_*.outbox"]);
        let mut relay = Running::Child(Box::new(Measured::spawn(command, tempfile::tempdir()?)?));
        for table in self.tables() {
            let beats = format!("SELECT count(*) FROM {table}_relays WHERE name LIKE '{name}-%'");
            let has_it = async || relay.check_alive().and(self.db.int(&beats).await).map(|n| n > 0);
            until("every outbox has a relay", has_it).await?;
        }
        Ok(relay)
    }

    async fn idle_alone(&self, lab: &Lab) -> Result<Figures> {
        let destination = Destination::create(lab, self.broker).await?;
        let mut route = Route::new(&self.db, &destination);
        let proxy = intercept(&mut route.database, Duration::ZERO).await?;
        let relay = Running::ready(lab, Mode::Polling, &self.db, &route).await?;
        let figures = idle_cost(lab, &self.db, &relay, || proxy.requests()).await?;
        drop(relay);
        self.forget_relays().await.map(|()| figures)
    }

    async fn idle(&self, lab: &Lab) -> Result<Figures> {
        let destination = Destination::create(lab, self.broker).await?;
        let mut route = Route::new(&self.db, &destination);
        let proxy = intercept(&mut route.database, Duration::ZERO).await?;
        let began = Instant::now();
        let relay = self.start(lab, &route, &destination).await?;
        let mut figures = vec![(Metric::Started, began.elapsed().as_secs_f64())];
        figures.extend(idle_cost(lab, &self.db, &relay, || proxy.requests()).await?);
        drop(relay);
        self.forget_relays().await.map(|()| figures)
    }

    /// The next relay must not leave work to one that was killed.
    async fn forget_relays(&self) -> Result<()> {
        let forget =
            |table| format!("DELETE FROM {table}_relays; UPDATE {table}_lanes SET owner = NULL;");
        self.db.run(&self.tables().map(forget).collect::<String>()).await
    }

    async fn busy(&self, lab: &Lab, backlog: &Events, rate: usize) -> Result<Figures> {
        let Self { db, .. } = self;
        let store = Outbox::default().store(db.open()?);
        db.run("TRUNCATE outbox_history").await?;
        store.set_paused(true).await?;
        db.load(backlog).await?;
        let destination = Destination::create(lab, self.broker).await?;
        let fresh_destination = destination.sibling(lab).await?;
        let count = rate * backlog.count.div_ceil(SLOW_DRAIN);
        let fresh = Events::new(count, backlog.bytes, count);
        let observer = fresh_destination.observe(&fresh).await?;
        let mut relay = self.start(lab, &Route::new(db, &destination), &destination).await?;

        store.set_paused(false).await?;
        until("the drain begins", async || Ok(destination.stored().await? > 0)).await?;
        let connections = Cell::new(0);
        let drain = async {
            let stored = async || {
                let sessions = "SELECT count(*) FROM pg_stat_activity \
                    WHERE datname = current_database() AND application_name = 'outbox_relay'";
                connections.set(connections.get().max(db.int(sessions).await?));
                relay.check_alive().and(destination.stored().await)
            };
            Ok((watch(backlog.count, stored).await?, Instant::now()))
        };
        let writing = self.write(&fresh, rate, &fresh_destination);
        let ((progress, drained), commits) = tokio::try_join!(drain, writing)?;
        let ledger = observer.complete(|| relay.check_alive()).await?;
        // An event left unsettled would be sent again in the next trial, when its topic is gone.
        for table in self.tables() {
            db.settled_in(table).await?;
        }
        let megabytes = relay.usage()?.peak_megabytes;
        drop(relay);
        self.forget_relays().await?;
        let duplicates = destination.verify(backlog).await? + ledger.check()?;

        let during = commits.iter().enumerate().filter(|(n, at)| **at < drained || *n == 0);
        let mut waits = Vec::from_iter(during.map(|(n, at)| ledger.wait(n, *at)));
        waits.sort();
        ensure!(!waits.is_empty(), "no fresh event was written");
        let percentile =
            |percent: usize| milliseconds(waits[(waits.len() * percent).div_ceil(100) - 1]);
        Ok(vec![
            (Metric::Rate, progress.rate),
            (Metric::P50, percentile(50)),
            (Metric::P99, percentile(99)),
            (Metric::Memory, megabytes),
            (Metric::Connections, connections.get() as f64),
            (Metric::Duplicates, duplicates as f64),
        ])
    }

    /// Commits each event to a tenant chosen at random, and returns when each commit was confirmed.
    async fn write(&self, events: &Events, rate: usize, to: &Destination) -> Result<Vec<Instant>> {
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        let mut commits = Vec::new();
        for (n, due) in schedule(rate, events.count).into_iter().enumerate() {
            sleep_until((start + due).into()).await;
            let table = &self.others[random.usize(..self.others.len())];
            let insert = format!(
                "INSERT INTO {table} (aggregate_id, event_type, payload, destination) \
                 VALUES ('{}', '{EVENT_TYPE}', '{}', '{}')",
                events.aggregate_id(n),
                events.body(n),
                to.name
            );
            self.db.run(&insert).await?;
            commits.push(Instant::now());
        }
        Ok(commits)
    }
}

async fn idle_cost(
    lab: &Lab,
    db: &Db,
    relay: &Running,
    requests: impl Fn() -> usize,
) -> Result<Figures> {
    let totals = || -> Result<Figures> {
        let mut totals = vec![
            (Metric::IdleRequests, requests() as f64),
            (Metric::IdleCpu, relay.usage()?.cpu_seconds * 100.0),
        ];
        totals.extend(database_seconds(db).map(|it| (Metric::IdleDatabaseCpu, it * 100.0)));
        Ok(totals)
    };
    each_second(lab.options.duration.unwrap_or(IDLE_FOR), totals).await
}
