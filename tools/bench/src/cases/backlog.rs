//! One trial of the `outbox` binary on a backlog: what every case that drains has in common.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbox_sql::Configure;
use tokio::time::sleep;

use super::milliseconds;
use crate::broker::{Destination, Observer};
use crate::cpu::CpuMeter;
use crate::database::{COLUMNS, Db};
use crate::events::{EVENT_TYPE, Events};
use crate::lab::{Lab, until, watch, watch_for};
use crate::options::{Broker, Database};
use crate::proxy::{check_used, intercept};
use crate::relay::{Mode, Route, Running};
use crate::report::{Figures, Metric};

pub(super) const USUAL_TIME_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct Backlog {
    pub events: Events,
    pub condition: Condition,
    /// Whether to time fresh events of other aggregates too.
    pub fresh: bool,
    /// How long the drain may take, unless the command line says otherwise.
    pub time_limit: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    Usual,
    /// Debezium's wire format, and no history.
    DebeziumsWork,
    Lanes(u32),
    OldSnapshot,
    OpenWriter,
    /// This is added to each round trip to the broker.
    DistantBroker(Duration),
    /// This is added to each round trip to the broker and to the database.
    DistantServers(Duration),
    /// The destination appears only once the whole backlog is held.
    Held,
}

impl Backlog {
    pub fn under(condition: Condition, events: &Events) -> Self {
        Self { events: events.clone(), condition, fresh: false, time_limit: USUAL_TIME_LIMIT }
    }

    /// Times a drain by the broker's own count. Only then does it read the messages back, so that
    /// the check takes no CPU from the relay.
    pub async fn drain(&self, lab: &Lab, database: Database, broker: Broker) -> Result<Figures> {
        let Self { events, condition, .. } = self;
        let destination = Destination::missing(lab, broker).await?;
        if *condition != Condition::Held {
            destination.appear(events.bytes).await?;
        }
        let db = Db::with_outbox(lab, database).await?;
        db.configure(&condition.settings()).await?;
        db.load(events).await?;
        let _open = match condition.transaction(database) {
            Some(transaction) => Some(db.hold(&transaction).await?),
            None => None,
        };
        let (mut route, mut proxies) = (Route::new(&db, &destination), Vec::new());
        if let Condition::DistantBroker(delay) | Condition::DistantServers(delay) = *condition {
            proxies.push(intercept(&mut route.broker, delay).await?);
            if *condition == Condition::DistantServers(delay) && database != Database::Sqlite {
                proxies.push(intercept(&mut route.database, delay).await?);
            }
        }
        if *condition == Condition::DebeziumsWork {
            route.wire = "debezium";
        }
        // Prepared early, so that their consumers are listening by the time that they are timed.
        let fresh = async |wanted| match self.fresh && wanted {
            true => Fresh::prepare(lab, &destination).await.map(Some),
            false => Ok(None),
        };
        let beside_held = fresh(*condition == Condition::Held).await?;
        let (mut during, after) = (fresh(true).await?, fresh(true).await?);
        let meter = CpuMeter::start(&db, &destination, !proxies.is_empty());
        let (mut relay, mut waits) = (Running::start(lab, Mode::Polling, &route).await?, vec![]);

        if *condition == Condition::Held {
            hold_all(&mut relay, &db, events).await?;
            if let Some(fresh) = beside_held {
                waits.push((Metric::FreshBesideHeld, fresh.time(&db, &mut relay).await?));
            }
            destination.appear(events.bytes).await?;
        }
        let stored = async || relay.check_alive().and(destination.stored().await);
        let commit = async {
            let Some(fresh) = &mut during else { return Ok(()) };
            until("the drain begins", async || Ok(destination.stored().await? > 0)).await?;
            fresh.commit(&db).await
        };
        let limit = lab.options.time_limit.unwrap_or(self.time_limit);
        let (progress, ()) = tokio::try_join!(watch_for(limit, events.count, stored), commit)?;
        let cpu = meter.figures(relay.usage()?.cpu_seconds, progress.reached);
        if let Some(fresh) = during {
            waits.push((Metric::FreshDuring, fresh.wait(&mut relay).await?));
        }
        let left = events.count.saturating_sub(progress.reached);
        if left == 0 {
            db.settled().await?;
            if let Some(fresh) = after {
                waits.push((Metric::FreshAfter, fresh.time(&db, &mut relay).await?));
            }
        }
        let megabytes = relay.usage()?.peak_megabytes;
        drop(relay);

        check_used(proxies.first(), progress.reached * events.bytes)?;
        let ledger = destination.read_back(events).await?;
        let duplicates = if left == 0 { ledger.check()? } else { ledger.check_so_far()? };
        let mut figures = vec![(Metric::Rate, progress.rate), (Metric::Memory, megabytes)];
        figures.extend(cpu);
        figures.push((Metric::First, milliseconds(progress.first)));
        figures.push((Metric::Duplicates, duplicates as f64));
        figures.extend(waits);
        if left > 0 {
            figures.push((Metric::Undelivered, left as f64));
        }
        Ok(figures)
    }
}

impl Condition {
    /// What it changes in the outbox's stored settings.
    fn settings(self) -> Configure {
        let unchanged = Configure::default();
        match self {
            Self::Lanes(lanes) => Configure { lanes: Some(lanes), ..unchanged },
            Self::DebeziumsWork => Configure { retention: Some(Duration::ZERO), ..unchanged },
            _ => unchanged,
        }
    }

    /// A transaction that stays open throughout.
    fn transaction(self, database: Database) -> Option<String> {
        match self {
            Self::OldSnapshot => {
                let begin =
                    database.pick("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN", "BEGIN");
                Some(format!("{begin}; SELECT count(*) FROM outbox_settings"))
            }
            Self::OpenWriter => {
                let event = format!("'order', 'open', '{EVENT_TYPE}', '{{}}'");
                Some(format!("BEGIN; INSERT INTO outbox ({COLUMNS}) VALUES ({event})"))
            }
            _ => None,
        }
    }
}

async fn hold_all(relay: &mut Running, db: &Db, events: &Events) -> Result<()> {
    let held = async || {
        // Counting reads the whole table.
        sleep(Duration::from_millis(500)).await;
        relay.check_alive().and(db.int("SELECT count(*) FROM outbox_held").await)
    };
    watch(events.count, held).await.map(drop)
}

/// One event with an aggregate and a destination of its own, timed from its commit to a consumer.
struct Fresh {
    insert: String,
    observer: Observer,
    committed: Instant,
}

impl Fresh {
    async fn prepare(lab: &Lab, beside: &Destination) -> Result<Self> {
        let (destination, event) = (beside.sibling(lab).await?, Events::new(1, 256, 1));
        let (name, body) = (&destination.name, event.body(0));
        let insert = format!(
            "INSERT INTO outbox (aggregate_id, event_type, destination, payload) \
             VALUES ('{name}', '{EVENT_TYPE}', '{name}', '{body}')"
        );
        Ok(Self { insert, observer: destination.observe(&event).await?, committed: Instant::now() })
    }

    async fn commit(&mut self, db: &Db) -> Result<()> {
        db.run(&self.insert).await?;
        self.committed = Instant::now();
        Ok(())
    }

    async fn wait(self, relay: &mut Running) -> Result<f64> {
        let ledger = self.observer.complete(|| relay.check_alive()).await?;
        Ok(milliseconds(ledger.wait(0, self.committed)))
    }

    async fn time(mut self, db: &Db, relay: &mut Running) -> Result<f64> {
        self.commit(db).await?;
        self.wait(relay).await
    }
}
