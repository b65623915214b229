//! The statements of a relay.

use std::time::Duration;

use outbox_core::store::{
    Failures, Fetch, FetchKind, Hold, LeaseRequest, Room, RowKey, Setback, Until, Wake, Write,
};
use outbox_core::{Message, Store};
use outbox_testkit::conformance::store::StoreFixture;

use super::recorder::Recorder;
use crate::fixture::{Database, MINUTE, fetch_of, on};

on!(postgres, mysql, sqlite: a_relay_sends_the_pinned_statements);
async fn a_relay_sends_the_pinned_statements(db: &Database) {
    let recorder = Recorder::new(db);
    let store = db.outbox.store(recorder.clone());
    let event = |aggregate: &str| Message::bytes("order", aggregate, "paid", []);
    let later = event("later").deliver_after(Duration::from_secs(3600));
    db.enqueue(vec![event("sent"), event("held"), event("held"), later]).await;
    store.migrate().await.unwrap();

    recorder.call("Starting");
    store.check().await.unwrap();

    recorder.call("Reporting in, and leasing a lane");
    let request = LeaseRequest { relay: "relay".into(), ttl: MINUTE, working: Vec::new() };
    let lease = store.lease_lanes(&request).await.unwrap().acquired.unwrap().lease;

    recorder.call("The first fetch, which finds an event for later");
    let fetch = fetch_of(Room { rows: 100, bytes: 1 << 20, run: 10 });
    let rows = store.fetch(&lease, &fetch).await.unwrap().rows;

    recorder.call("A quick fetch, while nothing is held");
    let in_memory = rows.iter().map(|row| row.row).collect();
    let quick = Fetch { in_memory, kind: FetchKind::Quick, ..fetch };
    store.fetch(&lease, &quick).await.unwrap();

    recorder.call("A poll, which differs from that only on Postgres");
    store.fetch(&lease, &Fetch { kind: FetchKind::Poll, ..quick }).await.unwrap();
    let key =
        |index: usize| RowKey { row: rows[index].row, event: rows[index].envelope.id.clone() };

    recorder.call("Settling, holding and waking");
    let until = Until::DestinationOpens("orders".into());
    let setback = Some(Setback { until, failures: Failures::default(), error: "missing".into() });
    let write = Write {
        renew: Some(MINUTE),
        settle: vec![key(0)],
        hold: vec![Hold { rows: vec![rows[1].row, rows[2].row], setback }],
        wake: vec![Wake { destination: "orders".into(), heads: 1 }],
        ..Write::default()
    };
    store.write(&lease, &write).await.unwrap();

    recorder.call("Settling a held event");
    store.write(&lease, &Write { settle: vec![key(1)], ..Write::default() }).await.unwrap();

    recorder.call("Stopping");
    store.release(&lease).await.unwrap();
    store.leave("relay").await.unwrap();
    recorder.assert_matches_snapshot("relay");
}
