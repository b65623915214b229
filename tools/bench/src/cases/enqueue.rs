//! Enqueueing through each driver, beside the same `INSERT` written by hand.
//!
//! Only the calls are timed: a commit's flush would hide any difference.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use diesel::sql_types::Text;
use outbox_harness::with_pool;
use outbox_store_diesel::prelude::*;
use sqlx::AssertSqlSafe;

use super::product;
use crate::database::Db;
use crate::drivers::{self, with_connection};
use crate::events::{EVENT_TYPE, Events};
use crate::lab::Lab;
use crate::options::{Database, Driver, chosen_or_all};
use crate::report::{Figures, Goal, Metric};

const IN_A_TRANSACTION: usize = 100;

pub(super) async fn run(lab: &Lab) {
    let drivers = chosen_or_all(&lab.options.driver);
    let transactions = lab.events(2000).count.div_ceil(IN_A_TRANSACTION);
    let events = &lab.exactly(transactions * IN_A_TRANSACTION);
    for (database, batch) in product(&chosen_or_all(&lab.options.database), &[1, IN_A_TRANSACTION])
    {
        let scenario =
            &format!("Enqueue {batch} at a time, {} ({})", database.name(), events.describe());
        let names =
            |driver: Driver| ["outbox", "by hand"].map(|who| format!("{who}, {}", driver.name()));
        let trials = async {
            let db = Db::with_outbox(lab, database).await?;
            for _ in lab.repeats(5) {
                for &driver in &drivers {
                    for (name, by_hand) in
                        names(driver).iter().zip([None, Some(insert(database, batch))])
                    {
                        lab.trial(
                            scenario,
                            name,
                            Plan { events, batch, by_hand }.time(&db, driver),
                        )
                        .await;
                    }
                }
            }
            Ok(())
        };
        lab.prepared(scenario, "the database", trials).await;
        for [ours, by_hand] in drivers.iter().copied().map(names) {
            lab.report().judge(scenario, &ours, Metric::Call, Goal::AtMost(1.1, &by_hand));
        }
    }
}

fn insert(database: Database, rows: usize) -> String {
    let values = (0..rows).map(|row| {
        let [a, b, c, d, e] = [1, 2, 3, 4, 5].map(|column| 5 * row + column);
        match database {
            Database::Postgres => format!("(${a}, ${b}, ${c}, ${d}, ${e}::json)"),
            _ => "(?, ?, ?, ?, ?)".into(),
        }
    });
    format!(
        "INSERT INTO outbox (event_id, aggregate_type, aggregate_id, event_type, payload) VALUES {}",
        Vec::from_iter(values).join(", ")
    )
}

struct Plan<'a> {
    events: &'a Events,
    /// Events in one call.
    batch: usize,
    /// The statement to run in place of ours.
    by_hand: Option<String>,
}

/// Times one transaction's calls on diesel. `$wait` is `await` on diesel-async.
macro_rules! on_diesel {
    ($plan:expr, $tx:expr, $first:expr, $($wait:tt)?) => {{
        let start = Instant::now();
        for call in $plan.calls($first) {
            match &$plan.by_hand {
                Some(sql) => {
                    let query = diesel::sql_query(sql).into_boxed();
                    let query = $plan.values(call).fold(query, |query, text| query.bind::<Text, _>(text));
                    query.execute($tx.conn())$(.$wait)??;
                }
                None if $plan.batch == 1 => drop($tx.enqueue($plan.events.message(call.start))$(.$wait)??),
                None => drop($tx.enqueue_all($plan.messages(call))$(.$wait)??),
            }
        }
        anyhow::Ok(start.elapsed())
    }};
}

impl Plan<'_> {
    async fn time(self, db: &Db, driver: Driver) -> Result<Figures> {
        db.run(db.kind.pick("TRUNCATE outbox", "TRUNCATE outbox", "DELETE FROM outbox")).await?;
        let url = drivers::url(db, driver);
        let mut times = match driver {
            Driver::Sqlx => self.sqlx(db).await?,
            Driver::Diesel => self.diesel(db.kind, &url)?,
            Driver::DieselAsync => self.diesel_async(db.kind, &url).await?,
        };
        let (written, count) = (db.int("SELECT count(*) FROM outbox").await?, self.events.count);
        ensure!(written == count, "{written} of {count} events were written");
        times.sort();
        let calls = (IN_A_TRANSACTION / self.batch) as f64;
        Ok(vec![(Metric::Call, times[times.len() / 2].as_secs_f64() * 1e6 / calls)])
    }

    async fn sqlx(&self, db: &Db) -> Result<Vec<Duration>> {
        let (outbox, mut times) = (Outbox::default(), Vec::new());
        with_pool!(db.open()?, pool => for first in self.transactions() {
            let mut tx = pool.begin().await?;
            // As a service's own write would, this shows that prepared statements may be kept.
            sqlx::query("SELECT 1").execute(&mut *tx).await?;
            let start = Instant::now();
            for call in self.calls(first) {
                match &self.by_hand {
                    Some(sql) => {
                        let query = sqlx::query(AssertSqlSafe(sql.as_str()));
                        let query = self.values(call).fold(query, |query, text| query.bind(text));
                        query.execute(&mut *tx).await?;
                    }
                    None if self.batch == 1 => {
                        outbox.enqueue(&mut tx, self.events.message(call.start)).await?;
                    }
                    None => drop(outbox.enqueue_all(&mut tx, self.messages(call)).await?),
                }
            }
            times.push(start.elapsed());
            tx.commit().await?;
        });
        Ok(times)
    }

    fn diesel(&self, database: Database, url: &str) -> Result<Vec<Duration>> {
        use diesel::{Connection, RunQueryDsl};
        let outbox = Outbox::default();
        with_connection!(blocking database, C => {
            let mut connection = C::establish(url)?;
            let time = |first| outbox.transaction(&mut connection, |tx| on_diesel!(self, tx, first,));
            self.transactions().map(time).collect()
        })
    }

    async fn diesel_async(&self, database: Database, url: &str) -> Result<Vec<Duration>> {
        use diesel_async::{AsyncConnection, RunQueryDsl};
        let (outbox, mut times) = (Outbox::default(), Vec::new());
        with_connection!(async database, C => {
            let mut connection = C::establish(url).await?;
            for first in self.transactions() {
                let time = outbox
                    .transaction_async(&mut connection, async |tx| on_diesel!(self, tx, first, await));
                times.push(time.await?);
            }
        });
        Ok(times)
    }

    /// The first event of each transaction.
    fn transactions(&self) -> impl Iterator<Item = usize> {
        (0..self.events.count).step_by(IN_A_TRANSACTION)
    }

    fn calls(&self, first: usize) -> impl Iterator<Item = Range<usize>> {
        (first..first + IN_A_TRANSACTION).step_by(self.batch).map(|n| n..n + self.batch)
    }

    fn messages(&self, call: Range<usize>) -> impl Iterator<Item = Message> {
        call.map(|n| self.events.message(n))
    }

    fn values(&self, call: Range<usize>) -> impl Iterator<Item = String> {
        let events = self.events;
        call.flat_map(move |n| {
            let (id, kind) = (uuid::Uuid::now_v7().to_string(), events.aggregate_type.clone());
            [id, kind, events.aggregate_id(n), EVENT_TYPE.into(), events.body(n)]
        })
    }
}
