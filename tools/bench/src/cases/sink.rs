//! Our relay beside the textbook loop. Both publish to a sink that only counts, which leaves the
//! database's share of the work.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbox_sql::Configure;

use super::product;
use crate::database::Db;
use crate::events::Events;
use crate::lab::Lab;
use crate::ledger::Ledger;
use crate::options::{Database, Driver, chosen, chosen_or_all};
use crate::relay::{self, Running};
use crate::report::{Figures, Goal, Metric};
use crate::writers::{self, Writers};
use crate::{drivers, textbook};

#[derive(Clone, Copy)]
enum Contender {
    Ours,
    OursWithoutHistory,
    Textbook,
}

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Ours => relay::NAME,
            Self::OursWithoutHistory => "outbox, retention 0",
            Self::Textbook => textbook::NAME,
        }
    }

    async fn create(self, lab: &Lab, database: Database) -> Result<Db> {
        if let Self::Textbook = self {
            return textbook::create(lab, database).await;
        }
        let db = Db::with_outbox(lab, database).await?;
        if let Self::OursWithoutHistory = self {
            let retention = Some(Duration::ZERO);
            db.configure(&Configure { retention, ..Configure::default() }).await?;
        }
        Ok(db)
    }

    /// Relays until `sink` has had every event, and checks them.
    async fn relay(self, db: &Db, driver: Driver, sink: &Ledger, count: usize) -> Result<usize> {
        let pool = drivers::open(db, driver)?;
        if let Self::Textbook = self {
            let run = textbook::run(db.kind, &*pool.0, sink, count);
            return Ok(tokio::try_join!(run, sink.complete(|| Ok(())))?.1);
        }
        let store = outbox_sql::Outbox::default().store(pool);
        let _relay = Running::embed(store, sink.clone(), "sink").await?;
        sink.complete(|| Ok(())).await?;
        db.settled().await?;
        sink.check()
    }
}

pub(super) async fn drain(lab: &Lab) {
    use Contender::{Ours, OursWithoutHistory, Textbook};
    let databases = chosen_or_all(&lab.options.database);
    for (database, driver) in product(&databases, &chosen_or_all(&lab.options.driver)) {
        let headline = (database, driver) == (Database::Postgres, Driver::Sqlx);
        let events = lab.events(if headline { 500_000 } else { 50_000 });
        let scenario = &format!(
            "Counting sink, {} on {} ({})",
            database.name(),
            driver.name(),
            events.describe()
        );
        for _ in lab.repeats(if headline { 3 } else { 1 }) {
            for contender in [Ours, OursWithoutHistory, Textbook] {
                let trial = async {
                    let db = contender.create(lab, database).await?;
                    db.load(&events).await?;
                    let (sink, start) = (Ledger::new(&events), Instant::now());
                    let repeats = contender.relay(&db, driver, &sink, events.count).await?;
                    Ok(vec![(Metric::Rate, sink.rate(start)), (Metric::Duplicates, repeats as f64)])
                };
                lab.trial(scenario, contender.name(), trial).await;
            }
        }
        if headline {
            for (contender, ratio) in [(Ours, 5.0), (OursWithoutHistory, 8.0)] {
                let goal = Goal::AtLeast(ratio, textbook::NAME);
                lab.report().judge(scenario, contender.name(), Metric::Rate, goal);
            }
        }
    }
}

pub(super) async fn writers(lab: &Lab) {
    for database in chosen(&lab.options.database, &[Database::Postgres]) {
        let (events, count) = (lab.events(30_000), lab.options.writers);
        let scenario = &format!("{count} writers, {} ({})", database.name(), events.describe());
        for _ in lab.repeats(3) {
            for contender in [Contender::Ours, Contender::Textbook] {
                lab.trial(scenario, contender.name(), write(lab, contender, database, &events))
                    .await;
            }
        }
        let goal = Goal::AtLeast(1.0, textbook::NAME);
        lab.report().judge(scenario, relay::NAME, Metric::Commits, goal);
    }
}

async fn write(
    lab: &Lab,
    contender: Contender,
    database: Database,
    events: &Events,
) -> Result<Figures> {
    let (db, sink) = (contender.create(lab, database).await?, Ledger::new(events));
    db.rest().await?;
    let write = async {
        let writers = Writers { count: lab.options.writers, ..Writers::default() };
        let commits = writers.write(&db, events).await?;
        // A relay that falls behind leaves the writers more of the machine.
        let behind = events.count - sink.distinct();
        Ok(vec![(Metric::Commits, writers::rate(&commits)), (Metric::Behind, behind as f64)])
    };
    Ok(tokio::try_join!(write, contender.relay(&db, Driver::Sqlx, &sink, events.count))?.0)
}
