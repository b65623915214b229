use std::io::{BufRead, BufReader};
use std::path::Path;

use outbox_core::store::Until;
use outbox_core::{Message, Payload, Store};
use outbox_sql::{Configure, Dialect, Job};
use serde_json::Value;

use super::{Relay, age, count, days_ago, event, keep_for_hours, run};
use crate::fixture::{Database, MINUTE, on};

/// Purges history once through, as a newly started relay does, and counts the steps that failed.
async fn purge(database: &Database) -> usize {
    let (store, mut failures) = (database.outbox.store(database.pool.clone()), 0);
    loop {
        match store.purge_history().await {
            // Only with nothing left to do does it rest for so long.
            Ok(rest) if rest >= MINUTE => return failures,
            Ok(_) => {}
            Err(_) => failures += 1,
        }
    }
}

on!(postgres, pgbouncer, mysql, sqlite: expired_history_goes_and_nothing_unsettled_does);
async fn expired_history_goes_and_nothing_unsettled_does(database: &Database) {
    let mut relay = Relay::on(database).await;
    relay.publish((0..2500).map(|n| event("old", n)).chain([event("new", 0)])).await;
    relay.publish([event("later", 0).deliver_after(60 * MINUTE)]).await;
    relay.hold([event("stuck", 0), event("stuck", 1)], Until::OperatorActs, "no").await;
    relay.write([event("pending", 0)]).await;
    for table in ["", "_held", "_scheduled"] {
        database
            .sql(&format!("UPDATE @outbox{table} SET created_at = {}", days_ago(database, 400)))
            .await;
    }
    age(database, 20, "aggregate_id = 'old'").await;
    age(database, 6, "aggregate_id = 'new'").await;

    assert_eq!(run(database.store.cleanup_dry_run(false).await.unwrap()).await, 2500);
    assert_eq!(count(database, "@outbox_history").await, 2501);
    assert_eq!(purge(database).await, 0);
    assert_eq!(count(database, "@outbox_history").await, 1);
    assert_eq!(count(database, "@outbox_events WHERE state <> 'published'").await, 4);
}

on!(postgres, mysql, sqlite: retentions_that_are_short_or_long_are_kept_to);
async fn retentions_that_are_short_or_long_are_kept_to(database: &Database) {
    let mut relay = Relay::on(database).await;
    let batch = |order, size| (0..size).map(move |n| event(order, n));
    relay.publish(batch("gone", 2200).chain(batch("kept", 1200)).chain(batch("now", 5))).await;
    // Eight weeks apart, so that on Postgres they share a partition, and the younger come first.
    age(database, 60, "aggregate_id = 'kept'").await;
    age(database, 116, "aggregate_id = 'gone'").await;
    keep_for_hours(database, 90 * 24).await;
    assert_eq!(run(database.store.cleanup().await.unwrap()).await, 2200);
    assert_eq!(count(database, "@outbox_history").await, 1205);

    database
        .sql(&format!(
            "UPDATE @outbox_history SET settled_at = {} WHERE event_id = 'now-0'",
            days_ago(database, 1)
        ))
        .await;
    keep_for_hours(database, 12).await;
    assert_eq!(purge(database).await, 0);
    assert_eq!(count(database, "@outbox_history").await, 4);
}

on!(postgres, mysql, sqlite: a_retention_of_zero_keeps_discarded_events_for_a_week);
async fn a_retention_of_zero_keeps_discarded_events_for_a_week(database: &Database) {
    let mut relay = Relay::on(database).await;
    relay.publish([event("sent", 0)]).await;
    relay.hold([event("old", 0), event("new", 0)], Until::OperatorActs, "no").await;
    for (id, days) in [("old-0", 8), ("new-0", 6), ("sent-0", 1)] {
        database.store.discard(id, "junk").await.unwrap();
        age(database, days, &format!("event_id = '{id}'")).await;
    }
    keep_for_hours(database, 0).await;
    assert_eq!(purge(database).await, 0);
    let left = database.sql("SELECT event_id FROM @outbox_history").await;
    assert_eq!(left.iter().map(|row| row.text(0).unwrap()).collect::<Vec<_>>(), ["new-0"]);
}

pub fn read_archive(directory: &Path) -> Vec<Value> {
    let files = std::fs::read_dir(directory).unwrap().map(|file| file.unwrap().path());
    let lines = files.flat_map(|path| {
        assert!(path.to_str().unwrap().ends_with(".jsonl.gz"), "{path:?}");
        BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())).lines()
    });
    let mut lines: Vec<Value> = lines.map(|line| line.unwrap().parse().unwrap()).collect();
    lines.sort_by_key(|line| line["id"].as_i64());
    lines
}

on!(postgres, mysql, sqlite: what_must_be_archived_goes_only_once_it_is_on_disk);
async fn what_must_be_archived_goes_only_once_it_is_on_disk(database: &Database) {
    const JSON: &str = "{\"z\":1.10,\n \"z\":\"\\u0000🧾\"} ";
    let (store, directory) = (&database.store, tempfile::tempdir().unwrap());
    let odd = [
        Message::new("order", "a", "json", Payload::Json(JSON.into())).header("k", "v"),
        Message::bytes("order", "a", "raw", [0, 255, 254]),
    ];
    let events = odd.into_iter().chain((0..6000).map(|n| event("a", n)));
    Relay::on(database).await.publish(events).await;
    age(database, 20, "event_id <> 'a-5999'").await;

    std::fs::write(directory.path().join("file"), "").unwrap();
    let mut failing = store.cleanup_to_archive(directory.path().join("file")).await.unwrap();
    let error = failing.run(|_| async {}).await.unwrap_err().to_string();
    assert!(error.starts_with("cannot write the archive"), "{error}");
    assert_eq!(purge(database).await, 0);
    let error = store.cleanup().await.unwrap().step().await.unwrap_err().to_string();
    assert!(error.contains("must be archived"), "{error}");
    let zero = Configure { retention: Some(std::time::Duration::ZERO), ..Configure::default() };
    assert!(store.configure(&zero).await.is_err());
    assert_eq!(count(database, "@outbox_history").await, 6002);

    let archive = directory.path().join("new/archive");
    assert_eq!(run(store.cleanup_to_archive(&archive).await.unwrap()).await, 6001);
    assert_eq!(count(database, "@outbox_history").await, 1);
    let lines = read_archive(&archive);
    assert_eq!((lines.len(), &lines[6000]["event_id"]), (6001, &"a-5998".into()));
    assert_eq!(
        (&lines[0]["payload"], &lines[0]["headers"]),
        (&JSON.into(), &r#"{"k":"v"}"#.into())
    );
    assert_eq!(
        (&lines[1]["payload_bytes_base64"], &lines[1]["state"]),
        (&"AP/+".into(), &"published".into())
    );
}

on!(postgres, sqlite: a_delete_that_a_trigger_swallows_is_reported_and_archives_nothing);
async fn a_delete_that_a_trigger_swallows_is_reported_and_archives_nothing(database: &Database) {
    Relay::on(database).await.publish((0..3).map(|n| event("a", n))).await;
    database.sql("UPDATE @outbox_history SET settled_at = '2020-01-01'").await;
    let trigger = match database.store.dialect() {
        Dialect::Postgres => {
            "CREATE FUNCTION @outbox_keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; \
             CREATE TRIGGER keep BEFORE DELETE ON @outbox_history FOR EACH ROW \
             WHEN (OLD.event_id = 'a-1') EXECUTE FUNCTION @outbox_keep()"
        }
        _ => {
            "CREATE TRIGGER keep BEFORE DELETE ON @outbox_history WHEN OLD.event_id = 'a-1' \
             BEGIN SELECT RAISE(IGNORE); END"
        }
    };
    database.sql(trigger).await;
    let (store, directory) = (&database.store, tempfile::tempdir().unwrap());
    let failure = async |mut cleanup: outbox_sql::Cleanup| {
        let error = cleanup.run(|_| async {}).await.unwrap_err().to_string();
        assert!(error.contains("trigger or rule"), "{error}");
        count(database, "@outbox_history").await
    };
    assert_eq!(failure(store.cleanup_to_archive(directory.path()).await.unwrap()).await, 3);
    assert_eq!(read_archive(directory.path()).len(), 0);

    store.configure(&Configure { archive: Some(false), ..Configure::default() }).await.unwrap();
    assert_eq!(failure(store.cleanup().await.unwrap()).await, 1, "the others still go");
    assert_eq!(purge(database).await, 1, "a relay says so, and goes on");
}
