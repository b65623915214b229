//! What an operator does, as library calls.

mod cleanup;
mod held;
mod partitions;
mod replay;
mod rewrites;
mod status;

use outbox_core::store::{Failures, Fetched, Hold, Setback, Until, Write};
use outbox_core::{Message, Payload, Store};
use outbox_sql::{Configure, Dialect, Job, Lease};
use outbox_testkit::conformance::store::StoreFixture;

use crate::fixture::{Database, MINUTE};

pub fn event(order: &str, version: usize) -> Message {
    let payload = Payload::Json(format!("{{ \"v\": {version} }}"));
    Message::new("order", order, "changed", payload).id(format!("{order}-{version}"))
}

fn ids(rows: &[Fetched]) -> Vec<&str> {
    rows.iter().map(|row| row.envelope.id.as_str()).collect()
}

pub async fn run(mut job: impl Job) -> u64 {
    job.run(|_| async {}).await.unwrap()
}

/// Plays the relay, by hand.
pub struct Relay<'a> {
    database: &'a Database,
    lease: Lease,
}

impl<'a> Relay<'a> {
    pub async fn on(database: &'a Database) -> Self {
        Self { database, lease: database.lease("relay", 10 * MINUTE).await.unwrap() }
    }

    async fn write(&mut self, events: impl IntoIterator<Item = Message>) {
        self.database.commit(self.database.begin(events.into_iter().collect()).await).await;
    }

    /// Settles until nothing is due, and returns what it settled.
    async fn drain(&mut self) -> Vec<Fetched> {
        let (mut all, mut last) = (Vec::new(), Vec::new());
        loop {
            last = self.database.step(&self.lease, &last).await.unwrap();
            if last.is_empty() {
                return all;
            }
            all.extend(last.clone());
        }
    }

    pub async fn publish(&mut self, events: impl IntoIterator<Item = Message>) -> Vec<Fetched> {
        self.write(events).await;
        self.drain().await
    }

    /// Writes the events, and holds each of their aggregates for this cause.
    pub async fn hold(
        &mut self,
        events: impl IntoIterator<Item = Message>,
        until: Until,
        error: &str,
    ) {
        self.write(events).await;
        let rows = self.database.step(&self.lease, &[]).await.unwrap();
        let failures = Failures { attempts: 3, rejections: 3 };
        let setback = Setback { until, failures, error: error.into() };
        let hold =
            rows.chunk_by(|a, b| a.envelope.aggregate_id == b.envelope.aggregate_id).map(|rows| {
                Hold {
                    rows: rows.iter().map(|row| row.row).collect(),
                    setback: Some(setback.clone()),
                }
            });
        let step = Write { hold: hold.collect(), ..Write::default() };
        self.database.store.write(&self.lease, &step).await.unwrap();
    }
}

async fn count(database: &Database, rows: &str) -> i64 {
    database.sql(&format!("SELECT count(*) FROM {rows}")).await[0].int(0).unwrap()
}

async fn keep_for_hours(database: &Database, hours: u32) {
    let retention = Some(60 * MINUTE * hours);
    database.store.configure(&Configure { retention, ..Configure::default() }).await.unwrap();
}

fn days_ago(database: &Database, days: u32) -> String {
    match database.store.dialect() {
        Dialect::Postgres => format!("now() - interval '{days} days'"),
        Dialect::MySql => format!("now() - interval {days} day"),
        Dialect::Sqlite => format!("datetime('now', '-{days} days')"),
    }
}

/// Makes the history that matches look as if it had been settled that long ago.
async fn age(database: &Database, days: u32, matching: &str) {
    let time = days_ago(database, days);
    let week = match database.store.dialect() {
        Dialect::Postgres => {
            format!(", week = floor(date_part('epoch', {time}) / 604800)::bigint % 8")
        }
        _ => String::new(),
    };
    database
        .sql(&format!("UPDATE @outbox_history SET settled_at = {time}{week} WHERE {matching}"))
        .await;
}
