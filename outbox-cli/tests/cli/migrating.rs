use crate::support::{DATABASES, Database, Engine, event, outbox};

#[tokio::test]
async fn migrating_twice_changes_nothing_the_second_time() {
    for engine in DATABASES {
        let database = Database::empty(engine).await;
        assert!(database.command(&["migrate"]).succeeds().await.starts_with("Created"));
        database.enqueue([event("1", 0)]).await;
        assert!(database.command(&["migrate"]).succeeds().await.contains("up to date"));
        assert_eq!(database.count("pending").await, 1);
    }
}

#[tokio::test]
async fn a_new_sqlite_file_is_put_in_wal_mode_and_an_existing_one_keeps_its_mode() {
    let created = Database::migrated(Engine::Sqlite).await;
    assert_eq!(created.sql("PRAGMA journal_mode").await[0].text(0).unwrap(), "wal");

    let existing = Database::empty(Engine::Sqlite).await;
    std::fs::write(existing.url.trim_start_matches("sqlite://"), "").unwrap();
    existing.command(&["migrate"]).succeeds().await;
    assert_eq!(existing.sql("PRAGMA journal_mode").await[0].text(0).unwrap(), "delete");
}

#[tokio::test]
async fn the_printed_sql_needs_no_server_and_makes_a_working_outbox() {
    for (engine, dialect) in [(Engine::Postgres, "postgresql"), (Engine::MySql, "mariadb")] {
        let database = Database::empty(engine).await;
        let table = format!("{}.outbox", database.schema);
        let print = ["migrate", "--print", "--dialect", dialect, "--table", &table];
        database.sql(&outbox(&print).succeeds().await).await;
        database.enqueue([event("1", 0)]).await;
        let printed =
            database.command(&["relay", "--broker", "stdout:", "--drain"]).succeeds().await;
        assert_eq!(printed.lines().count(), 1);
        assert_eq!(outbox(&print).args(["--from", "1000"]).succeeds().await, "");
    }
}

#[tokio::test]
async fn configure_stores_what_it_is_given_and_keeps_the_rest() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.command(&["configure", "--lanes", "4", "--source", "urn:shop"]).succeeds().await;
    for (typed, seconds) in [("7d", 604_800), ("0", 0), ("2 days", 172_800), ("1h 30m", 5400)] {
        database.command(&["configure", "--retention", typed]).succeeds().await;
        assert_eq!(database.store().settings().await.unwrap().retention.as_secs(), seconds);
    }
    let shown = database.command(&["configure"]).succeeds().await;
    for line in ["retention  1h 30m\n", "lanes      4\n", "source     urn:shop\n"] {
        assert!(shown.contains(line), "{shown}");
    }
    assert!(database.command(&["configure", "--retention", "7"]).fails().await.contains("a unit"));
    assert!(database.command(&["configure", "--lanes", "0"]).fails().await.contains("from 1 to"));
}
