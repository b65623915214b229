//! Moving over from another outbox.

mod columns;
mod cutover;
mod ids;
mod order;
mod sessions;
mod wire;

use outbox_sql::driver::{Connection, IntoPool};
use serde_json::Value;

use crate::support::{Database, Engine, Invocation};

fn pick<T>(database: &Database, postgres: T, mysql: T, sqlite: T) -> T {
    match database.engine {
        Engine::Postgres | Engine::PgBouncer => postgres,
        Engine::MySql => mysql,
        Engine::Sqlite => sqlite,
    }
}

/// An outbox, and beside it a textbook table that SQL calls `@outbox_old`.
async fn textbook(engine: Engine) -> Database {
    let database = Database::migrated(engine).await;
    let id = pick(&database, "bigserial", "bigint AUTO_INCREMENT", "integer");
    let (json, time) =
        pick(&database, ("jsonb", "timestamptz"), ("json", "datetime"), ("text", "text"));
    let create = format!(
        "CREATE TABLE @outbox_old (id {id} PRIMARY KEY, event_id varchar(300) NOT NULL UNIQUE, \
         aggregate_type varchar(50), aggregate_id varchar(300), event_type varchar(50), payload {json}, \
         created_at {time} DEFAULT CURRENT_TIMESTAMP, published_at {time}, publish_attempts int DEFAULT 0)"
    );
    database.sql(&create).await;
    database
}

/// The same with the table of Debezium's manual.
async fn debezium(engine: Engine) -> Database {
    let database = Database::migrated(engine).await;
    let create = format!(
        "CREATE TABLE @outbox_old (id varchar(50) PRIMARY KEY, aggregatetype varchar(255) NOT NULL, \
         aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload {})",
        pick(&database, "jsonb", "json", "text")
    );
    database.sql(&create).await;
    database
}

/// An outbox, and beside it `@outbox_old` with these columns.
async fn with_table(engine: Engine, columns: &str) -> Database {
    let database = Database::migrated(engine).await;
    database.sql(&format!("CREATE TABLE @outbox_old ({columns})")).await;
    database
}

/// A primary key that the database numbers.
fn serial(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres | Engine::PgBouncer => "bigserial PRIMARY KEY",
        Engine::MySql => "bigint AUTO_INCREMENT PRIMARY KEY",
        Engine::Sqlite => "INTEGER PRIMARY KEY",
    }
}

/// Inserts the events `ORDER-VERSION` into either kind of table.
fn insert(from: &str, events: impl IntoIterator<Item = (usize, usize)>) -> String {
    let columns = match from {
        "textbook" => "event_id, aggregate_type, aggregate_id, event_type, payload",
        _ => "id, aggregatetype, aggregateid, type, payload",
    };
    let rows = events.into_iter().map(|(order, version)| {
        format!("('{order}-{version}', 'order', '{order}', 'Changed', '[{version}]')")
    });
    format!("INSERT INTO @outbox_old ({columns}) VALUES {}", Vec::from_iter(rows).join(", "))
}

fn old_table(database: &Database) -> String {
    format!("{}.outbox_old", database.schema)
}

fn adopt(database: &Database, from: &str) -> Invocation {
    database.command(&["adopt", "--from", from, "--old-table", &old_table(database), "--yes"])
}

async fn connect(database: &Database) -> Box<dyn Connection> {
    database.pool.clone().into_pool().connect().await.unwrap()
}

async fn number(database: &Database, query: &str) -> i64 {
    database.sql(query).await[0].int(0).unwrap()
}

/// What a relay delivers now.
async fn delivered(database: &Database) -> Vec<Value> {
    let printed = database.command(&["relay", "--broker", "stdout:", "--drain"]).succeeds().await;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The ids of the pending events, in the outbox's order.
async fn pending(database: &Database) -> Vec<String> {
    let rows = database.sql("SELECT event_id FROM @outbox ORDER BY id").await;
    rows.iter().map(|row| row.text(0).unwrap()).collect()
}
