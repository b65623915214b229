use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_sql::driver::IntoPool;
use outbox_sql::{Adopt, Job, OldOutbox};
use outbox_store_sqlx::AnyPool;
use tokio::time::{sleep, timeout};

use super::{
    adopt, connect, debezium, delivered, insert, number, old_table, pending, pick, textbook,
};
use crate::support::{DATABASES, DEADLINE, Database, Engine, eventually, unique};

const ORDERS: usize = 4;
/// More than one batch in all.
const BACKLOG: usize = 600;
const UNPUBLISHED: &str = "SELECT count(*) FROM @outbox_old WHERE published_at IS NULL";

fn backlog(from: &str) -> String {
    insert(from, (0..BACKLOG).flat_map(|version| (0..ORDERS).map(move |order| (order, version))))
}

/// Adopts while each order has a writer that lingers before it commits, and then requires every
/// event exactly once, in order.
async fn adopt_under_writers(database: &Database, from: &str) {
    database.sql(&backlog(from)).await;
    let stop = Cell::new(false);
    let written = [const { Cell::new(BACKLOG) }; ORDERS];
    let write = async |order: usize| {
        let mut connection = connect(database).await;
        while !stop.get() {
            let begin =
                pick(database, "BEGIN", "BEGIN", "PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE");
            let insert = database.expand(&insert(from, [(order, written[order].get())]));
            connection.script(&format!("{begin}; {insert}")).await.expect("writers never fail");
            sleep(Duration::from_millis(fastrand::u64(..4))).await;
            connection.script("COMMIT").await.expect("writers never fail");
            written[order].update(|count| count + 1);
            sleep(Duration::from_millis(pick(database, 0, 0, 20))).await;
        }
    };
    let all_write = async || {
        let before = written.each_ref().map(Cell::get);
        let more = async || written.iter().zip(before).all(|(now, before)| now.get() > before + 5);
        eventually("every writer has written", more).await;
    };
    let operate = async {
        all_write().await;
        tokio::join!(adopt(database, from).succeeds(), adopt(database, from).succeeds());
        all_write().await;
        stop.set(true);
    };
    tokio::join!(join_all((0..ORDERS).map(&write)), operate);

    let events = delivered(database).await;
    for (order, count) in written.iter().enumerate() {
        let subject = order.to_string();
        let own = events.iter().filter(|event| event["subject"] == subject.as_str());
        let ids = own.map(|event| event["id"].as_str().unwrap().to_owned());
        let expected = (0..count.get()).map(|version| format!("{order}-{version}"));
        assert_eq!(Vec::from_iter(ids), Vec::from_iter(expected), "{:?}", database.engine);
    }
}

#[tokio::test]
async fn two_adoptions_of_a_textbook_table_under_live_writers_lose_repeat_and_reorder_nothing() {
    for engine in DATABASES.into_iter().chain([Engine::PgBouncer]) {
        let database = textbook(engine).await;
        database.sql(&insert("textbook", [(0, 999_999)])).await;
        database.sql("UPDATE @outbox_old SET published_at = CURRENT_TIMESTAMP").await;
        adopt_under_writers(&database, "textbook").await;
        assert_eq!(number(&database, UNPUBLISHED).await, 0, "the old relay has nothing left");
    }
}

#[tokio::test]
async fn two_adoptions_of_a_debezium_table_under_live_writers_lose_repeat_and_reorder_nothing() {
    for engine in DATABASES {
        let database = debezium(engine).await;
        let serial = pick(&database, "bigserial", "bigint AUTO_INCREMENT UNIQUE", "int");
        database.sql(&format!("ALTER TABLE @outbox_old ADD seq {serial}")).await;
        adopt_under_writers(&database, "debezium").await;
    }
}

#[tokio::test]
async fn a_run_that_ends_after_any_step_is_finished_by_the_next_with_nothing_copied_twice() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        database.sql(&backlog("textbook")).await;
        let request = Adopt::new(OldOutbox::Textbook, &old_table(&database));
        let mut expected = database.sql("SELECT event_id FROM @outbox_old ORDER BY id").await;
        'runs: for steps in 1.. {
            let mut adoption = database.store().adoption(&request).await.unwrap();
            for _ in 0..steps {
                if adoption.step().await.unwrap().is_none() {
                    break 'runs;
                }
            }
            database.sql(&insert("textbook", [(0, BACKLOG + steps)])).await;
            expected = database.sql("SELECT event_id FROM @outbox_old ORDER BY id").await;
        }
        assert!(
            pending(&database).await.into_iter().eq(expected.iter().filter_map(|row| row.text(0)))
        );
        assert_eq!(number(&database, UNPUBLISHED).await, 0);
    }
}

#[tokio::test]
async fn an_old_relay_never_sees_a_row_without_the_ones_before_it() {
    let database = textbook(Engine::Postgres).await;
    database.sql(&backlog("textbook")).await;
    let request = Adopt::new(OldOutbox::Textbook, &old_table(&database));
    let mut adoption = database.store().adoption(&request).await.unwrap();
    let last = "SELECT coalesce(max(id), 0) FROM @outbox_old WHERE published_at IS NULL";
    while adoption.step().await.unwrap().is_some() {
        assert_eq!(number(&database, UNPUBLISHED).await, number(&database, last).await);
    }
    assert_eq!(number(&database, UNPUBLISHED).await, 0);
}

#[tokio::test]
async fn a_row_deleted_in_its_own_transaction_is_forwarded_and_one_rolled_back_is_not() {
    for engine in DATABASES {
        let database = debezium(engine).await;
        adopt(&database, "debezium").succeeds().await;
        for (version, end) in [(0, "COMMIT"), (1, "ROLLBACK")] {
            let insert = insert("debezium", [(7, version)]);
            database.sql(&format!("BEGIN; {insert}; DELETE FROM @outbox_old; {end}")).await;
        }
        assert_eq!(pending(&database).await, ["7-0"]);
    }
}

#[tokio::test]
async fn a_writer_needs_no_grant_on_the_new_tables() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let (database, name) = (textbook(engine).await, unique());
        let (user, schema) = (
            pick(&database, name.clone(), format!("{name}@'127.0.0.1'"), name.clone()),
            &database.schema,
        );
        let grants = match engine {
            Engine::Postgres => format!(
                "CREATE USER {user} PASSWORD 'writer'; GRANT USAGE ON SCHEMA {schema} TO {user}; \
                 GRANT USAGE ON SEQUENCE @outbox_old_id_seq TO {user}"
            ),
            _ => format!("CREATE USER {user} IDENTIFIED BY 'writer'"),
        };
        database.sql(&format!("{grants}; GRANT INSERT ON @outbox_old TO {user}")).await;
        adopt(&database, "textbook").succeeds().await;
        let mut url = url::Url::parse(&database.url).unwrap();
        url.set_username(&name).and(url.set_password(Some("writer"))).unwrap();
        url.set_path(pick(&database, "postgres", schema, ""));

        let mut writer = AnyPool::open(url.as_str()).unwrap().into_pool().connect().await.unwrap();
        let bridged = writer.script(&database.expand(&insert("textbook", [(1, 0)]))).await;
        let direct = "INSERT INTO @outbox (aggregate_id, event_type) VALUES ('1', 'Forged')";
        let direct = writer.script(&database.expand(direct)).await;
        let disown =
            pick(&database, format!("DROP OWNED BY {user};"), String::new(), String::new());
        database.sql(&format!("{disown} DROP USER {user}")).await;
        assert!(bridged.is_ok() && direct.is_err(), "{bridged:?} {direct:?}");
        assert_eq!(pending(&database).await, ["1-0"]);
    }
}

#[tokio::test]
async fn writers_get_through_while_a_long_transaction_keeps_the_lock_from_adoption() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let database = textbook(engine).await;
        let mut long = connect(&database).await;
        // Only a writer is in the way on Postgres.
        let first = pick(
            &database,
            insert("textbook", [(9, 0)]),
            "SELECT 1 FROM @outbox_old".into(),
            String::new(),
        );
        long.script(&database.expand(&format!("BEGIN; {first}"))).await.unwrap();
        let request = Adopt::new(OldOutbox::Textbook, &old_table(&database));
        let mut adoption = database.store().adoption(&request).await.unwrap();
        for version in 0..5 {
            let write = async {
                sleep(Duration::from_millis(100)).await;
                database.sql(&insert("textbook", [(1, version)])).await
            };
            let both = timeout(DEADLINE, async { tokio::join!(adoption.step(), write) }).await;
            assert!(both.expect("the writer queued for good").0.unwrap().is_some());
        }
        assert!(!database.store().adoption(&request).await.unwrap().bridged);
        long.script("COMMIT").await.unwrap();
        adoption.run(sleep).await.unwrap();
        let own = pending(&database).await.into_iter().filter(|id| id.starts_with("1-"));
        assert_eq!(Vec::from_iter(own), ["1-0", "1-1", "1-2", "1-3", "1-4"]);
    }
}

#[tokio::test]
async fn once_the_bridge_is_removed_new_rows_wait_for_the_old_relay() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        let remove = ["adopt", "--remove", "--old-table", &old_table(&database)];
        adopt(&database, "textbook").succeeds().await;
        database.sql(&insert("textbook", [(1, 0)])).await;
        assert!(database.command(&remove).fails().await.contains("--yes"));
        database.command(&remove).args(["--yes"]).succeeds().await;
        database.sql(&insert("textbook", [(1, 1)])).await;
        assert_eq!(pending(&database).await, ["1-0"]);
        assert_eq!(number(&database, UNPUBLISHED).await, 1);

        adopt(&database, "textbook").succeeds().await;
        assert!(adopt(&database, "textbook").succeeds().await.contains("already"));
        assert_eq!(pending(&database).await, ["1-0", "1-1"]);
    }
}

#[tokio::test]
async fn the_printed_sql_changes_nothing_until_it_is_run_and_then_does_the_same() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        database.sql(&insert("textbook", [(1, 0), (1, 1)])).await;
        let script = adopt(&database, "textbook").args(["--print"]).succeeds().await;
        adopt(&database, "textbook").args(["--dry-run"]).succeeds().await;
        assert!(pending(&database).await.is_empty());
        connect(&database).await.script(&script).await.unwrap();
        database.sql(&insert("textbook", [(1, 2)])).await;
        assert_eq!(pending(&database).await, ["1-0", "1-1", "1-2"]);
        assert_eq!(number(&database, UNPUBLISHED).await, 0);
    }
}

#[tokio::test]
async fn a_row_whose_writer_fills_in_published_at_is_still_sent() {
    for engine in DATABASES {
        let database = textbook(engine).await;
        adopt(&database, "textbook").succeeds().await;
        let rows = "('sent', CURRENT_TIMESTAMP), ('a', NULL), ('old', '2024-05-01'), ('b', NULL), \
                    ('last', CURRENT_TIMESTAMP)";
        let mixed = format!("INSERT INTO @outbox_old (event_id, published_at) VALUES {rows}");
        database.sql(&format!("BEGIN; {mixed}; {}; COMMIT", insert("textbook", [(1, 0)]))).await;
        assert_eq!(
            pending(&database).await,
            ["sent", "a", "old", "b", "last", "1-0"],
            "{engine:?}"
        );
        assert_eq!(number(&database, UNPUBLISHED).await, 0);
    }
}
