//! What the bridge and the copy do depends on nobody's session, and on no answer that was not checked.

use super::{adopt, connect, delivered, insert, number, pending, pick, textbook, with_table};
use crate::support::{Database, Engine};

const UNPUBLISHED: &str = "SELECT count(*) FROM @outbox_old WHERE published_at IS NULL";

/// Runs SQL in a session that is closed afterwards.
async fn in_own_session(database: &Database, sql: &str) {
    connect(database).await.script(&database.expand(sql)).await.unwrap();
}

#[tokio::test]
async fn a_time_with_no_zone_is_read_by_one_printed_rule_whoever_writes_it() {
    let cases = [
        (Engine::Postgres, None, "12"),
        (Engine::Postgres, Some("+02:00"), "10"),
        (Engine::Postgres, Some("America/New_York"), "16"),
        (Engine::MySql, None, "12"),
        (Engine::MySql, Some("-03:00"), "15"),
    ];
    for (engine, zone, hour) in cases {
        let time = if engine == Engine::MySql { "datetime(6)" } else { "timestamp" };
        let columns = format!("id int, aggregate_id text, payload text, created_at {time}");
        let database = with_table(engine, &columns).await;
        let east = pick(&database, "SET TIME ZONE 'Asia/Tokyo'", "SET time_zone = '+09:00'", "");
        let write = async |id| {
            let row = format!("{id}, 'a', '1', '2024-07-01 12:00:00.123456'");
            in_own_session(&database, &format!("{east}; INSERT INTO @outbox_old VALUES ({row})"))
                .await;
        };
        write(1).await;
        let option = zone.into_iter().flat_map(|zone| ["--time-zone", zone]);
        let said = adopt(&database, "textbook").args(option).run().await.exited(0).stderr;
        write(2).await;
        let times = Vec::from_iter(delivered(&database).await.iter().map(|it| it["time"].clone()));
        assert_eq!(times, [&*format!("2024-07-01T{hour}:00:00.123456Z"); 2], "{engine:?} {zone:?}");
        assert!(said.contains(&format!("taken as {}", zone.unwrap_or("UTC"))), "{said}");
    }
}

#[tokio::test]
async fn a_zone_that_would_be_misread_or_ignored_is_refused() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let time = if engine == Engine::MySql { "datetime" } else { "timestamp" };
        let columns = format!("id int, aggregate_id text, payload text, created_at {time}");
        let database = with_table(engine, &columns).await;
        let in_zone = |zone| adopt(&database, "textbook").args(["--time-zone", zone]);
        assert!(in_zone("UTC+2").fails().await.contains("is not a zone"));
        assert!(in_zone("Europe/Atlantis").fails().await.contains("not known"));
        assert!(
            in_zone("+02:00").args(["--column", "created_at="]).fails().await.contains("no effect")
        );
        adopt(&database, "textbook").succeeds().await;
        assert!(in_zone("+02:00").run().await.exited(0).stderr.contains("stays as it is"));
    }
}

#[tokio::test]
async fn a_writer_in_the_replica_role_is_forwarded_and_a_restore_of_marked_rows_is_not() {
    let database = textbook(Engine::Postgres).await;
    adopt(&database, "textbook").succeeds().await;
    let restore = "INSERT INTO @outbox_old (event_id, published_at) VALUES ('restored', now())";
    let write = insert("textbook", [(1, 0)]);
    in_own_session(
        &database,
        &format!("SET session_replication_role = replica; {write}; {restore}"),
    )
    .await;
    assert_eq!(pending(&database).await, ["1-0"]);
    assert_eq!(number(&database, UNPUBLISHED).await, 0);

    database.sql("ALTER TABLE @outbox_old DISABLE TRIGGER outbox_old_outbox_bridge").await;
    assert!(adopt(&database, "textbook").fails().await.contains("is disabled"));
}

#[tokio::test]
async fn a_script_run_under_a_lenient_sql_mode_builds_a_bridge_that_cuts_no_id_short() {
    let database = textbook(Engine::MySql).await;
    let script = adopt(&database, "textbook").args(["--print"]).succeeds().await;
    let mut lenient = connect(&database).await;
    lenient.script(&format!("SET sql_mode = '';\n{script}")).await.unwrap();
    let long =
        "INSERT IGNORE INTO @outbox_old (event_id, aggregate_id) VALUES (repeat('x', 300), 'a')";
    assert!(lenient.script(&database.expand(long)).await.is_err());
    assert!(pending(&database).await.is_empty());
}

#[tokio::test]
async fn a_copy_or_a_mark_that_a_trigger_swallows_is_not_taken_for_done() {
    let database = textbook(Engine::Sqlite).await;
    database.sql(&insert("textbook", [(1, 0)])).await;
    let cases = [("INSERT", "@outbox", "only 0 of 1"), ("UPDATE", "@outbox_old", "no effect")];
    for (change, table, complaint) in cases {
        let swallow = format!("BEFORE {change} ON {table} BEGIN SELECT RAISE(IGNORE); END");
        database.sql(&format!("CREATE TRIGGER no_{change} {swallow}")).await;
        assert!(adopt(&database, "textbook").run().await.exited(1).stderr.contains(complaint));
        assert_eq!(number(&database, UNPUBLISHED).await, 1);
        database.sql(&format!("DROP TRIGGER no_{change}")).await;
    }
    adopt(&database, "textbook").succeeds().await;
    assert_eq!(
        (pending(&database).await, number(&database, UNPUBLISHED).await),
        (vec!["1-0".into()], 0)
    );
}

#[tokio::test]
async fn a_role_that_sees_only_some_rows_or_does_not_own_the_table_copies_none() {
    let database = textbook(Engine::Postgres).await;
    let role = &database.schema;
    database.sql(&insert("textbook", [(1, 0)])).await;
    let grants = format!(
        "CREATE USER {role} PASSWORD 'x'; GRANT ALL ON SCHEMA {role} TO {role}; \
         GRANT ALL ON ALL TABLES IN SCHEMA {role} TO {role}"
    );
    database.sql(&grants).await;
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username(role).and(url.set_password(Some("x"))).unwrap();
    let attempt =
        async || adopt(&database, "textbook").env("OUTBOX_DATABASE", url.as_str()).run().await;
    database.sql("ALTER TABLE @outbox_old ENABLE ROW LEVEL SECURITY").await;
    let hidden = attempt().await;
    database.sql("ALTER TABLE @outbox_old DISABLE ROW LEVEL SECURITY").await;
    let foreign = attempt().await;
    database.sql(&format!("DROP OWNED BY {role} CASCADE; DROP USER {role}")).await;
    assert!(hidden.exited(1).stderr.contains("row-level security"));
    assert!(foreign.exited(1).stderr.contains("only the owner"));
    assert!(pending(&database).await.is_empty());
}
