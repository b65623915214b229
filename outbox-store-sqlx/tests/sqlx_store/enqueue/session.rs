//! The caller's session and server are not ours to set, and change nothing that is stored.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use outbox_core::{Envelope, Payload};
use outbox_store_sqlx::{Dialect, Error, Message};
use outbox_testkit::conformance::store::StoreFixture;
use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};

use super::execute;
use crate::fixture::{Database, MINUTE, Writer, on, with_transaction};

const DAY: Duration = Duration::from_secs(86_400);

fn event(id: &str) -> Message {
    Message::bytes("order", "1", "paid", []).id(id)
}

/// Events with `text` wherever there is room for it.
fn full_of(text: &str) -> Vec<Message> {
    let payloads = [
        Payload::Json(format!("\"{text}\"")),
        Payload::Bytes(text.into()),
        Payload::Bytes((0..=255).collect()),
    ];
    let name = format!("a{text}");
    Vec::from(payloads.map(|payload| {
        Message::new(&name, &name, &name, payload)
            .id(name.as_str())
            .content_type(text)
            .correlation_id(text)
            .causation_id(text)
            .header(&name, text)
            .destination(text)
            .key(text)
    }))
}

async fn assert_kept_whole(db: &Database, mut writer: Writer, events: Vec<Message>) {
    let sent = events.iter().map(|event| event.clone().seal(|| unreachable!()).unwrap().0);
    let sent: Vec<_> = sent.collect();
    with_transaction!(&mut writer, tx => db.outbox.enqueue_all(tx, events).await).unwrap();
    db.commit(writer).await;
    let stored = db.pending().await.into_iter().map(|row| row.envelope);
    let stored: Vec<_> =
        stored.map(|event| Envelope { created_at: Default::default(), ..event }).collect();
    // An envelope's `Debug` leaves the payload out.
    assert!(stored == sent, "{stored:?}");
}

/// A transaction on a connection of its own, which `options` has set up.
async fn mysql_writer(
    db: &Database,
    options: impl FnOnce(MySqlConnectOptions) -> MySqlConnectOptions,
) -> Writer {
    let pool = MySqlPoolOptions::new().connect_lazy_with(options(db.url.parse().unwrap()));
    Writer::MySql(pool.begin().await.unwrap())
}

async fn mysql_writer_after(db: &Database, setting: &str) -> Writer {
    let mut writer = mysql_writer(db, |options| options).await;
    execute(db, &mut writer, setting).await.unwrap();
    writer
}

on!(mysql: text_is_kept_on_a_three_byte_utf8_connection);
async fn text_is_kept_on_a_three_byte_utf8_connection(db: &Database) {
    let writer = mysql_writer(db, |options| options.charset("utf8")).await;
    assert_kept_whole(db, writer, full_of("é😀")).await;
}

on!(postgres, mysql: text_is_kept_on_a_latin1_connection);
async fn text_is_kept_on_a_latin1_connection(db: &Database) {
    let writer = if db.store.dialect() == Dialect::MySql {
        mysql_writer(db, |options| options.charset("latin1")).await
    } else {
        let mut writer = db.writer().await;
        execute(db, &mut writer, "SET LOCAL client_encoding = 'LATIN1'").await.unwrap();
        writer
    };
    assert_kept_whole(db, writer, full_of("é😀")).await;
}

on!(mysql: what_is_empty_is_not_stored_as_null);
async fn what_is_empty_is_not_stored_as_null(db: &Database) {
    // Only MariaDB has this mode.
    let writer = mysql_writer_after(db, "SET sql_mode = '' /*M! 'EMPTY_STRING_IS_NULL' */").await;
    assert_kept_whole(db, writer, full_of("")).await;
}

/// Each refusal must leave the transaction usable, and write nothing of its batch.
async fn assert_refused(db: &Database, writer: &mut Writer, refused: Message, cause: &str) {
    let batch = std::iter::repeat_n(event("beside"), 300).chain([refused]);
    let result = with_transaction!(writer, tx => db.outbox.enqueue_all(tx, batch).await.map(drop));
    assert!(
        matches!(&result, Err(error @ Error::InvalidEvent(_)) if error.to_string().contains(cause)),
        "{result:?}"
    );
}

async fn mysql_due_times(db: &Database) -> Vec<i64> {
    let due = "SELECT CAST(FLOOR(UNIX_TIMESTAMP(deliver_at)) AS SIGNED) FROM @outbox ORDER BY id";
    db.sql(due).await.iter().map(|row| row.int(0).unwrap()).collect()
}

on!(mysql: a_time_beyond_2038_is_refused_in_every_sql_mode);
async fn a_time_beyond_2038_is_refused_in_every_sql_mode(db: &Database) {
    let last = UNIX_EPOCH + Duration::from_secs(i32::MAX as u64);
    for mode in ["", "TRADITIONAL"] {
        // By the database's clock, ten days are left.
        let setting = format!("SET sql_mode = '{mode}', timestamp = {} - 10 * 86400", i32::MAX);
        let mut writer = mysql_writer_after(db, &setting).await;
        for late in [
            event("2040").deliver_at(last + 700 * DAY),
            event("a second late").deliver_at(last + Duration::from_secs(1)),
            event("a day late").deliver_after(11 * DAY),
            event("never").deliver_after(Duration::MAX),
        ] {
            assert_refused(db, &mut writer, late, "2038-01-19").await;
        }
        let fitting = [event("at").deliver_at(last), event("after").deliver_after(10 * DAY)];
        with_transaction!(&mut writer, tx => db.outbox.enqueue_all(tx, fitting).await).unwrap();
        db.commit(writer).await;
    }
    assert_eq!(mysql_due_times(db).await, [i64::from(i32::MAX); 4]);
}

on!(postgres, sqlite: the_furthest_times_are_not_due);
async fn the_furthest_times_are_not_due(db: &Database) {
    let far = event("at").deliver_at(UNIX_EPOCH + 20_000 * 365 * DAY);
    db.enqueue(vec![far, event("after").deliver_after(Duration::MAX)]).await;
    assert_eq!(db.pending().await.len(), 0);
    let scheduled = db.sql("SELECT 1 FROM @outbox_events WHERE state = 'scheduled'").await;
    assert_eq!(scheduled.len(), 2);
}

on!(mysql: a_time_in_the_hour_that_the_writers_zone_repeats_is_kept);
async fn a_time_in_the_hour_that_the_writers_zone_repeats_is_kept(db: &Database) {
    // A zone of this test's own, whose clocks go back an hour tomorrow.
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let (change, zone) = (now + DAY.as_secs(), &db.schema);
    db.sql(&format!(
        "INSERT INTO mysql.time_zone (Use_leap_seconds) VALUES ('N'); SET @id = LAST_INSERT_ID(); \
         INSERT INTO mysql.time_zone_name VALUES ('{zone}', @id); \
         INSERT INTO mysql.time_zone_transition_type VALUES (@id, 0, 3600, 0, 'W'), (@id, 1, 7200, 1, 'S'); \
         INSERT INTO mysql.time_zone_transition VALUES (@id, 1000000, 1), (@id, {change}, 0)"
    ))
    .await;
    let mut writer =
        mysql_writer_after(db, &format!("SET time_zone = '{zone}', timestamp = {now}")).await;
    db.sql(&format!(
        "DELETE z, n, k, t FROM mysql.time_zone z JOIN mysql.time_zone_name n USING (Time_zone_id) \
         JOIN mysql.time_zone_transition_type k USING (Time_zone_id) \
         JOIN mysql.time_zone_transition t USING (Time_zone_id) WHERE n.Name = '{zone}'"
    ))
    .await;

    // The clocks show the same at both of these.
    let delays = [DAY - 30 * MINUTE, DAY + 30 * MINUTE];
    for delay in delays {
        let at = event("at").deliver_at(UNIX_EPOCH + Duration::from_secs(now) + delay);
        for event in [at, event("after").deliver_after(delay)] {
            with_transaction!(&mut writer, tx => db.outbox.enqueue(tx, event).await).unwrap();
        }
    }
    let Writer::MySql(tx) = &mut writer else { unreachable!() };
    let after: String =
        sqlx::query_scalar("SELECT @@time_zone").fetch_one(&mut **tx).await.unwrap();
    assert_eq!(&after, zone);
    db.commit(writer).await;
    let expected = delays.map(|delay| [(now + delay.as_secs()) as i64; 2]);
    assert_eq!(mysql_due_times(db).await, expected.concat());
}

on!(mysql: an_event_is_stored_if_it_fits_in_a_packet_and_refused_by_name_if_not);
async fn an_event_is_stored_if_it_fits_in_a_packet_and_refused_by_name_if_not(db: &Database) {
    let packet = db.sql("SELECT @@max_allowed_packet").await[0].int(0).unwrap() as usize;
    let of_size = |bytes| Message::bytes("file", "1", "part", vec![7; bytes]);
    let mut writer = db.writer().await;
    // MariaDB's default is below our own limit, and MySQL's above it.
    let fitting = (packet - 70_000).min(outbox_core::limits::MAX_PAYLOAD_BYTES);
    let cause = if fitting < packet - 70_000 { "the limit is" } else { "max_allowed_packet" };
    assert_refused(db, &mut writer, of_size(packet), cause).await;
    with_transaction!(&mut writer, tx => db.outbox.enqueue(tx, of_size(fitting)).await).unwrap();
    db.commit(writer).await;
    let sizes = db.sql("SELECT size_bytes FROM @outbox").await;
    assert_eq!(Vec::from_iter(sizes.iter().map(|row| row.int(0))), [Some(fitting as i64)]);
}

on!(postgres, sqlite: an_event_that_a_trigger_swallows_is_not_reported_as_written);
async fn an_event_that_a_trigger_swallows_is_not_reported_as_written(db: &Database) {
    let trigger = "CREATE TRIGGER swallow BEFORE INSERT ON @outbox FOR EACH ROW \
        WHEN (NEW.event_id = 'swallowed')";
    db.sql(&match db.store.dialect() {
        Dialect::Sqlite => format!("{trigger} BEGIN SELECT RAISE(IGNORE); END"),
        _ => format!(
            "CREATE FUNCTION @outbox_swallow() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN RETURN NULL; END'; {trigger} EXECUTE FUNCTION @outbox_swallow()"
        ),
    })
    .await;
    let (mut writer, batch) = (db.writer().await, [event("kept"), event("swallowed")]);
    let result = with_transaction!(&mut writer, tx => db.outbox.enqueue_all(tx, batch).await);
    db.roll_back(writer).await;
    let error = result.unwrap_err().to_string();
    assert!(error.contains("1 of 2") && error.contains("trigger"), "{error}");
}
