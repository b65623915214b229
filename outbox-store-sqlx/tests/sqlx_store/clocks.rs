//! A database whose clock is years from that of its writers and relays. MySQL lets a session set
//! its own, and the store's logic is the same for every database.

use outbox_core::store::{Failures, Hold, LeaseRequest, Room, Setback, Until, Write};
use outbox_core::{Message, Store};
use sqlx::{AssertSqlSafe, MySqlPool};

use crate::fixture::{Database, MINUTE, fetch_of, on};

on!(mysql: leases_retries_and_schedules_go_by_the_databases_clock_alone);
async fn leases_retries_and_schedules_go_by_the_databases_clock_alone(db: &Database) {
    let pool: MySqlPool = db.one_session().await;
    let store = db.outbox.store(pool.clone());
    let set_clock = async |seconds: i64| {
        let set = AssertSqlSafe(format!("SET timestamp = {seconds}"));
        sqlx::raw_sql(set).execute(&pool).await.unwrap();
    };
    let lease_as = async |relay: &str| {
        let request = LeaseRequest { relay: relay.into(), ttl: MINUTE, working: Vec::new() };
        store.lease_lanes(&request).await.unwrap().acquired.map(|acquired| acquired.lease)
    };
    let fetch = fetch_of(Room { rows: 10, bytes: 1000, run: 10 });

    // In 2001, and in 2037.
    for start in [1_000_000_000, 2_140_000_000] {
        set_clock(start).await;
        let mut tx = pool.begin().await.unwrap();
        let event = |aggregate| Message::bytes("order", aggregate, "paid", []);
        let events = [event("retried"), event("scheduled").deliver_after(MINUTE)];
        db.outbox.enqueue_all(&mut tx, events).await.unwrap();
        tx.commit().await.unwrap();
        let lease = lease_as("first").await.unwrap();
        let rows = store.fetch(&lease, &fetch).await.unwrap().rows;
        assert_eq!((rows.len(), rows[0].envelope.created_at.as_micros()), (1, start * 1_000_000));
        let (failures, error) = (Failures::default(), "failed".into());
        let setback = Some(Setback { until: Until::After(MINUTE), failures, error });
        let hold = vec![Hold { rows: vec![rows[0].row], setback }];
        store.write(&lease, &Write { hold, ..Write::default() }).await.unwrap();

        set_clock(start + 59).await;
        assert!(lease_as("second").await.is_none());
        let early = store.fetch(&lease, &fetch).await.unwrap();
        assert_eq!((early.rows.len(), early.more), (0, false));

        set_clock(start + 61).await;
        let lease = lease_as("second").await.expect("the lease has lapsed");
        store.fetch(&lease, &fetch).await.unwrap();
        assert_eq!(store.fetch(&lease, &fetch).await.unwrap().rows.len(), 2);
        db.sql("DELETE FROM @outbox").await;
        db.sql("DELETE FROM @outbox_held").await;
    }
}
