//! One trial of the `outbox` binary on a backlog: what every case that drains has in common.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_sql::Configure;
use tokio::time::sleep;

use super::milliseconds;
use crate::broker::{Destination, Observer};
use crate::database::{COLUMNS, Db};
use crate::events::{EVENT_TYPE, Events};
use crate::lab::{Lab, until, watch};
use crate::options::{Broker, Database};
use crate::proxy::intercept;
use crate::relay::{Mode, Route, Running};
use crate::report::{Figures, Metric};

#[derive(Clone)]
pub(super) struct Backlog {
    pub events: Events,
    pub condition: Condition,
    /// Whether to time fresh events of other aggregates too.
    pub fresh: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Condition {
    Usual,
    Lanes(u32),
    OldSnapshot,
    OpenWriter,
    Delay,
    /// The destination appears only once the whole backlog is held.
    Held,
}

impl Backlog {
    pub fn of(events: Events) -> Self {
        Self { events, condition: Condition::Usual, fresh: false }
    }

    /// Times a drain by the broker's own count. Only then does it read the messages back, so that
    /// the check takes no CPU from the relay.
    pub async fn drain(&self, lab: &Lab, database: Database, broker: Broker) -> Result<Figures> {
        let Self { events, condition, .. } = self;
        let destination = Destination::missing(lab, broker).await?;
        if *condition != Condition::Held {
            destination.appear().await?;
        }
        let db = Db::with_outbox(lab, database).await?;
        if let Condition::Lanes(lanes) = *condition {
            db.configure(&Configure { lanes: Some(lanes), ..Configure::default() }).await?;
        }
        db.load(events).await?;
        let _open = match condition.transaction(database) {
            Some(transaction) => Some(db.hold(&transaction).await?),
            None => None,
        };
        let (mut route, mut proxies) = (Route::new(&db, &destination), Vec::new());
        if *condition == Condition::Delay {
            proxies.push(intercept(&mut route.broker, lab.options.delay).await?);
            if database != Database::Sqlite {
                proxies.push(intercept(&mut route.database, lab.options.delay).await?);
            }
        }
        // Prepared early, so that their consumers are listening by the time that they are timed.
        let fresh = async |wanted| match self.fresh && wanted {
            true => Fresh::prepare(lab, &destination).await.map(Some),
            false => Ok(None),
        };
        let beside_held = fresh(*condition == Condition::Held).await?;
        let (mut during, after) = (fresh(true).await?, fresh(true).await?);
        let (mut relay, mut waits) = (Running::start(lab, Mode::Polling, &route).await?, vec![]);

        if *condition == Condition::Held {
            hold_all(&mut relay, &db, events).await?;
            if let Some(fresh) = beside_held {
                waits.push((Metric::FreshBesideHeld, fresh.time(&db, &mut relay).await?));
            }
            destination.appear().await?;
        }
        let stored = async || relay.check_alive().and(destination.stored().await);
        let commit = async {
            let Some(fresh) = &mut during else { return Ok(()) };
            until("the drain begins", async || Ok(destination.stored().await? > 0)).await?;
            fresh.commit(&db).await
        };
        let (progress, ()) = tokio::try_join!(watch(events.count, stored), commit)?;
        if let Some(fresh) = during {
            waits.push((Metric::FreshDuring, fresh.wait(&mut relay).await?));
        }
        db.settled().await?;
        if let Some(fresh) = after {
            waits.push((Metric::FreshAfter, fresh.time(&db, &mut relay).await?));
        }
        let usage = relay.usage()?;
        drop(relay);

        let bypassed =
            proxies.first().is_some_and(|it| it.request_bytes() < events.count * events.bytes);
        ensure!(!bypassed, "the relay went round the proxy");
        let figures = [
            (Metric::Rate, progress.rate),
            (Metric::Memory, usage.peak_megabytes),
            (Metric::Cpu, usage.cpu_seconds),
            (Metric::First, milliseconds(progress.first)),
            (Metric::Duplicates, destination.verify(events).await? as f64),
        ];
        Ok([&figures[..], &waits].concat())
    }
}

impl Condition {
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
