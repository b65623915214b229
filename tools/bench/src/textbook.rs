//! The baseline that most teams write: lock 100 rows, publish them, mark them.
//!
//! It has the index it needs, and spends only two round trips on a batch.

use std::time::Duration;

use anyhow::Result;
use outbox_sql::driver::{Pool, Value};

use crate::database::Db;
use crate::lab::Lab;
use crate::ledger::Ledger;
use crate::options::Database;

pub(crate) const NAME: &str = "textbook loop";
const BATCH: usize = 100;

pub(crate) async fn create(lab: &Lab, kind: Database) -> Result<Db> {
    let db = Db::create(lab, kind).await?;
    let own_columns = kind.pick(
        "id bigserial PRIMARY KEY, event_id uuid NOT NULL DEFAULT gen_random_uuid(), \
         payload json, created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz",
        "id bigint AUTO_INCREMENT PRIMARY KEY, event_id char(36) NOT NULL DEFAULT (UUID()), \
         payload longtext, created_at timestamp NOT NULL DEFAULT now(), published_at timestamp NULL",
        "id integer PRIMARY KEY, event_id text NOT NULL DEFAULT (hex(randomblob(16))), \
         payload text, created_at text NOT NULL DEFAULT CURRENT_TIMESTAMP, published_at text",
    );
    // MySQL has no partial indexes.
    let partial = "(id) WHERE published_at IS NULL";
    let index = kind.pick(partial, "(published_at, id)", partial);
    db.run(&format!(
        "CREATE TABLE outbox ({own_columns}, aggregate_type varchar(255) NOT NULL, \
         aggregate_id varchar(255) NOT NULL, event_type varchar(255) NOT NULL); \
         CREATE INDEX unpublished ON outbox {index}"
    ))
    .await?;
    Ok(db)
}

/// Publishes to `sink` until it has had `count` events.
pub(crate) async fn run(
    kind: Database,
    pool: &dyn Pool,
    sink: &Ledger,
    count: usize,
) -> Result<()> {
    let text = kind.pick("::text", "", "");
    let lock = kind.pick(" FOR UPDATE SKIP LOCKED", " FOR UPDATE SKIP LOCKED", "");
    let claim = [
        kind.pick("BEGIN", "BEGIN", "BEGIN IMMEDIATE").to_owned(),
        format!(
            "SELECT id, payload{text}, event_id{text}, aggregate_type, aggregate_id, event_type \
             FROM outbox WHERE published_at IS NULL ORDER BY id LIMIT {BATCH}{lock}"
        ),
    ];
    let mut connection = pool.connect().await?;
    if kind == Database::Mysql {
        // Gap locks would block the writers.
        connection.script("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
    }
    while sink.distinct() < count {
        let rows = connection.batch(&claim).await?.pop().unwrap_or_default();
        let mut ids = Vec::with_capacity(BATCH);
        for row in &rows {
            if let [Value::Int(id), Value::Bytes(body), ..] = &row.values[..] {
                sink.note(body);
                ids.push(id.to_string());
            }
        }
        anyhow::ensure!(ids.len() == rows.len(), "a row has no id or no payload");
        let mark = (!ids.is_empty()).then(|| {
            let ids = ids.join(",");
            format!("UPDATE outbox SET published_at = CURRENT_TIMESTAMP WHERE id IN ({ids})")
        });
        connection.batch(&Vec::from_iter(mark.into_iter().chain(["COMMIT".into()]))).await?;
        if rows.len() < BATCH {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}
