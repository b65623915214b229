//! Teams that own their migrations: the printed SQL in their runners, and the printed grants.

use std::time::Duration;

use diesel::Connection;
use diesel_migrations::{FileBasedMigrations, MigrationHarness};
use outbox_core::Message;
use outbox_sql::driver::{DbErrorKind, IntoPool};
use outbox_sql::inbox::{Aggregate, Inbox, Key, Version};
use outbox_store_sqlx::{AnyPool, Outbox, SqlxPool};
use url::Url;

use crate::support::{DATABASES, Database, Engine, event, outbox};

fn dialect(engine: Engine) -> String {
    format!("{engine:?}").to_lowercase()
}

/// A whole database of its own, since the runners keep their own table in it.
async fn fresh_url(database: &Database) -> String {
    let mut url: Url = database.url.parse().unwrap();
    match database.engine {
        Engine::Sqlite => return format!("{url}?mode=rwc"),
        Engine::MySql => {}
        _ => drop(database.sql(&format!("CREATE DATABASE {}", database.schema)).await),
    }
    url.set_path(&database.schema);
    url.into()
}

/// The start of what `--print` prints for an empty database.
fn version_1(printed: &str) -> &str {
    printed.split_inclusive("(version, breaking) VALUES (1, 1);").next().unwrap()
}

async fn printed_sql_works_when_applied_by(runner: impl AsyncFn(Engine, &str, &str)) {
    let cases = DATABASES.map(|engine| [(engine, "0"), (engine, "1")]);
    for &(engine, from) in cases.as_flattened() {
        let database = Database::empty(engine).await;
        let url = fresh_url(&database).await;
        let print = || outbox(&["migrate", "--print", "--dialect", &dialect(engine)]);
        if from == "1" {
            for tables in ["outbox", "inbox"] {
                let printed = print().args(["--for", tables]).succeeds().await;
                run_as(&url, version_1(&printed)).await.unwrap();
            }
        }
        let printed = print().args(["--for", "both", "--from", from]).succeeds().await;
        runner(engine, &url, &printed).await;

        let command = |words: &[&str]| outbox(words).env("OUTBOX_DATABASE", &url);
        let again = command(&["migrate", "--for", "both"]).succeeds().await;
        assert_eq!(again.matches("up to date").count(), 2, "{again}");
        run_as(&url, "INSERT INTO outbox (aggregate_id, event_type) VALUES ('1', 'a')")
            .await
            .unwrap();
        let delivered = command(&["relay", "--broker", "stdout:", "--drain"]).succeeds().await;
        assert_eq!(delivered.lines().count(), 1);
        assert!(command(&["inbox", "list"]).succeeds().await.contains("No parked message"));
        if engine == Engine::Postgres {
            database.sql(&format!("DROP DATABASE {} WITH (FORCE)", database.schema)).await;
        }
    }
}

#[tokio::test]
async fn sqlx_applies_the_printed_sql() {
    printed_sql_works_when_applied_by(async |_, url, sql| {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("0001_outbox.sql"), sql).unwrap();
        let migrator = sqlx::migrate::Migrator::new(directory.path()).await.unwrap();
        match AnyPool::open(url).unwrap().sqlx().clone() {
            SqlxPool::Postgres(pool) => migrator.run(&pool).await.unwrap(),
            SqlxPool::MySql(pool) => migrator.run(&pool).await.unwrap(),
            SqlxPool::Sqlite(pool) => migrator.run(&pool).await.unwrap(),
            _ => unreachable!(),
        }
    })
    .await;
}

#[tokio::test]
async fn diesel_applies_the_printed_sql() {
    printed_sql_works_when_applied_by(async |engine, url, sql| {
        let directory = tempfile::tempdir().unwrap();
        let migration = directory.path().join("2027-01-01-000000_outbox");
        std::fs::create_dir(&migration).unwrap();
        std::fs::write(migration.join("up.sql"), sql).unwrap();
        let files = FileBasedMigrations::from_path(directory.path()).unwrap();
        let applied = match engine {
            Engine::Sqlite => diesel::SqliteConnection::establish(url)
                .unwrap()
                .run_pending_migrations(files)
                .unwrap()
                .len(),
            Engine::MySql => diesel::MysqlConnection::establish(url)
                .unwrap()
                .run_pending_migrations(files)
                .unwrap()
                .len(),
            _ => diesel::PgConnection::establish(url)
                .unwrap()
                .run_pending_migrations(files)
                .unwrap()
                .len(),
        };
        assert_eq!(applied, 1);
    })
    .await;
}

async fn run_as(url: &str, sql: &str) -> Result<(), DbErrorKind> {
    let mut connection = AnyPool::open(url).unwrap().into_pool().connect().await.unwrap();
    connection.script(sql).await.map_err(|error| error.kind())
}

const ROLES: [&str; 4] = ["writer", "relay", "operator", "consumer"];

/// Makes a user for each role, with the printed grants alone, and returns their URLs. Those on the
/// outbox are granted at schema version 1, and must be enough after the migration.
async fn users(database: &Database) -> [String; 4] {
    let schema = &database.schema;
    let print =
        || database.command(&["migrate", "--print", "--dialect", &dialect(database.engine)]);
    database.sql(version_1(&print().succeeds().await)).await;
    for role in ROLES {
        database
            .sql(&match database.engine {
                Engine::MySql => format!("CREATE USER {schema}_{role} IDENTIFIED BY 'secret'"),
                _ => format!("CREATE ROLE {schema}_{role} LOGIN PASSWORD 'secret'"),
            })
            .await;
        let grant = print().args(["--grant".into(), format!("{role}={schema}_{role}")]);
        let grant = match role {
            "consumer" => {
                grant.args(["--for", "inbox", "--inbox-table", &format!("{schema}.inbox")])
            }
            _ => grant.args(["--from", "1000"]),
        };
        database.sql(&grant.succeeds().await).await;
    }
    assert!(database.command(&["migrate"]).succeeds().await.contains("from schema version 1"));
    ROLES.map(|role| {
        let mut url: Url = database.url.parse().unwrap();
        url.set_username(&format!("{schema}_{role}")).unwrap();
        url.set_password(Some("secret")).unwrap();
        if database.engine == Engine::MySql {
            url.set_path(schema);
        }
        url.into()
    })
}

#[tokio::test]
async fn each_printed_role_can_do_its_job_and_no_more() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let database = Database::empty(engine).await;
        let schema = &database.schema;
        let [writer, relay, operator, consumer] = &users(&database).await;
        let as_user =
            |url: &str, words: &[&str]| database.command(words).env("OUTBOX_DATABASE", url);
        let drain = ["relay", "--broker", "stdout:", "--drain"];

        let later = event("2", 0).deliver_after(Duration::from_secs(3));
        enqueue(writer, &database.outbox, vec![event("1", 0), later]).await;
        let bad = "INSERT INTO @outbox (event_id, aggregate_id, event_type, headers) \
            VALUES ('bad', '3', 'a', '[]'), ('behind', '3', 'b', NULL)";
        run_as(writer, &database.expand(bad)).await.unwrap();
        let checked = as_user(relay, &["doctor"]).run().await.stdout;
        assert!(checked.contains("can do all that a relay does"), "{checked}");
        as_user(relay, &drain).run().await.exited(3);
        for words in [
            &["status"][..],
            &["held", "list"],
            &["held", "retry", "bad"],
            &["held", "discard", "bad", "--reason", "a test", "--yes"],
            &["replay", "--event-id", "1-0", "--yes"],
            &["pause"],
            &["resume"],
            &["configure", "--lanes", "2"],
        ] {
            as_user(operator, words).succeeds().await;
        }
        let running = as_user(relay, &drain[..3]).start();
        database.reaches(4, "published").await;
        running.stop("TERM").await.exited(0);
        as_user(operator, &["configure", "--retention", "1s", "--yes"]).succeeds().await;
        tokio::time::sleep(Duration::from_millis(1100)).await;
        as_user(relay, &["cleanup", "--yes"]).succeeds().await;
        assert_eq!(database.count("published").await, 0);
        consume(consumer, Inbox::named("billing").in_table(&format!("{schema}.inbox")).unwrap())
            .await;

        for (user, sql) in [
            (writer, "SELECT payload FROM @outbox"),
            (writer, "DELETE FROM @outbox"),
            (writer, "SELECT 1 FROM @outbox_events"),
            (relay, "UPDATE @outbox SET event_type = 'x'"),
            (relay, "UPDATE @outbox_settings SET paused = 1"),
            (relay, "DROP TABLE @outbox_relays"),
            (operator, "DELETE FROM @outbox"),
            (consumer, "SELECT 1 FROM @outbox"),
        ] {
            assert_eq!(
                run_as(user, &database.expand(sql)).await,
                Err(DbErrorKind::Denied),
                "{sql}"
            );
        }
        assert!(as_user(operator, &drain).fails().await.contains("denied"));
        for user in ROLES.map(|role| format!("{schema}_{role}")) {
            let disown = if engine == Engine::Postgres {
                format!("DROP OWNED BY {user};")
            } else {
                String::new()
            };
            database.sql(&format!("{disown} DROP USER {user}")).await;
        }
    }
}

macro_rules! in_transaction {
    (@on $pool:ident, $tx:ident => $body:expr) => {{
        let mut $tx = $pool.begin().await.unwrap();
        $body;
        $tx.commit().await.unwrap()
    }};
    ($url:expr, $tx:ident => $body:expr) => {
        match AnyPool::open($url).unwrap().sqlx().clone() {
            SqlxPool::Postgres(pool) => in_transaction!(@on pool, $tx => $body),
            SqlxPool::MySql(pool) => in_transaction!(@on pool, $tx => $body),
            _ => unreachable!(),
        }
    };
}

async fn enqueue(url: &str, outbox: &Outbox, events: Vec<Message>) {
    in_transaction!(url, tx => outbox.enqueue_all(&mut tx, events).await.unwrap());
}

async fn consume(url: &str, inbox: Inbox) {
    let (key, aggregate) =
        (Key::new("shop", "1").unwrap(), Aggregate { source: "shop", kind: "order", id: "1" });
    in_transaction!(url, tx => {
        assert!(inbox.claim(&mut tx, key).await.unwrap());
        assert_eq!(inbox.advance(&mut tx, aggregate, 1).await.unwrap(), Version::Next);
    });
    // With no id, a message is parked.
    let nameless = outbox_core::Incoming::default();
    let outcome = match AnyPool::open(url).unwrap().sqlx().clone() {
        SqlxPool::Postgres(pool) => {
            outbox_consumer::Consumer::new(inbox.store(pool)).deliver(nameless).await
        }
        SqlxPool::MySql(pool) => {
            outbox_consumer::Consumer::new(inbox.store(pool)).deliver(nameless).await
        }
        _ => unreachable!(),
    };
    assert_eq!(outcome.unwrap(), outbox_consumer::Outcome::Parked);
    let expiring = inbox.retention(Duration::ZERO);
    assert_eq!(expiring.clean_up(AnyPool::open(url).unwrap()).await.unwrap(), 1);
}
