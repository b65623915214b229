//! The relay's store among servers, settings and people that it cannot trust.

mod polling;
mod refusals;
mod rewrites;
mod sequence;
mod sessions;
mod stranded;

use outbox_core::store::{
    Failures, Fetched, Hold, LeaseRequest, Room, RowKey, Setback, StepError, Until, Write,
};
use outbox_core::{Message, Store};
use outbox_sql::Lease;
use outbox_sql::driver::{Connection, IntoPool};
use outbox_store_sqlx::{Dialect, SqlStore};
use outbox_testkit::conformance::store::StoreFixture;

use crate::fixture::{Database, MINUTE, fetch_of};

const ROOM: Room = Room { rows: 1000, bytes: 1 << 30, run: 100 };

/// `"a1 a2 b1"` is two events of the aggregate `a`, and one of `b`.
fn events(ids: &str) -> Vec<Message> {
    let event = |id: &str| Message::bytes("thing", &id[..1], "happened", [0, 255]).id(id);
    ids.split_whitespace().map(event).collect()
}

fn ids(rows: &[Fetched]) -> String {
    Vec::from_iter(rows.iter().map(|row| row.envelope.id.as_str())).join(" ")
}

fn keys(rows: &[Fetched]) -> Vec<RowKey> {
    rows.iter().map(|row| RowKey { row: row.row, event: row.envelope.id.clone() }).collect()
}

/// Such as `"a1:dead a2:waiting"`.
async fn states(db: &Database) -> String {
    let mut states = db.states().await;
    states.sort();
    Vec::from_iter(states.iter().map(|(id, state)| format!("{id}:{state}"))).join(" ")
}

async fn lease(store: &SqlStore) -> Lease {
    let request = LeaseRequest { relay: "relay".into(), ttl: MINUTE, working: Vec::new() };
    store.lease_lanes(&request).await.unwrap().acquired.unwrap().lease
}

/// Takes the lane anew, and fetches and settles until nothing comes.
async fn deliver(store: &SqlStore) -> Result<Vec<Fetched>, StepError> {
    let (lease, mut delivered, mut settle) = (lease(store).await, Vec::new(), Vec::new());
    loop {
        store.write(&lease, &Write { renew: Some(MINUTE), settle, ..Write::default() }).await?;
        let batch = store.fetch(&lease, &fetch_of(ROOM)).await?;
        if batch.rows.is_empty() && !batch.more {
            return Ok(delivered);
        }
        settle = keys(&batch.rows);
        delivered.extend(batch.rows);
    }
}

/// Enqueues the events of one aggregate, and holds them behind the first, which is dead.
async fn hold_behind_dead(db: &Database, events: Vec<Message>) -> Lease {
    db.enqueue(events).await;
    let lease = lease(&db.store).await;
    let rows = db.step(&lease, &[]).await.unwrap().iter().map(|row| row.row).collect();
    let (until, failures) = (Until::OperatorActs, Failures::default());
    let setback = Some(Setback { until, failures, error: "no".into() });
    let hold = vec![Hold { rows, setback }];
    db.store.write(&lease, &Write { hold, ..Write::default() }).await.unwrap();
    lease
}

/// A connection that has run `sql`, and keeps its transaction and locks until it is dropped.
async fn holding(db: &Database, sql: &str) -> Box<dyn Connection> {
    let mut connection = db.pool.clone().into_pool().connect().await.unwrap();
    connection.script(&sql.replace("@outbox", &format!("{}.outbox", db.schema))).await.unwrap();
    connection
}

/// How many sessions wait for a lock on one of this outbox's tables.
async fn waiting_sessions(db: &Database) -> usize {
    let schema = &db.schema;
    let query = match db.store.dialect() {
        Dialect::Postgres => format!(
            "SELECT 1 FROM pg_locks JOIN pg_class c ON c.oid = relation \
             WHERE NOT granted AND relnamespace = '{schema}'::regnamespace"
        ),
        _ => format!(
            "SELECT 1 FROM information_schema.processlist \
             WHERE state LIKE 'Waiting for table%' AND info LIKE '%{schema}%'"
        ),
    };
    db.sql(&query).await.len()
}
