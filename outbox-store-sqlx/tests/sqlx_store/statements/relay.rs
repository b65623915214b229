//! The statements of a relay.

use std::time::Duration;

use outbox_core::store::{Failures, Hold, LeaseRequest, Room, RowKey, Setback, Step, Until, Wake};
use outbox_core::{Message, Store};
use outbox_testkit::conformance::store::StoreFixture;

use super::recorder::Recorder;
use crate::fixture::{Database, MINUTE, on};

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
    let mut lease = store.lease_lanes(&request).await.unwrap().acquired.remove(0).lease;

    recorder.call("The first fetch, which finds an event for later");
    let fetch = Step { room: Room { rows: 100, bytes: 1 << 20, run: 10 }, ..Step::default() };
    let rows = store.step(&mut lease, fetch).await.unwrap().rows;
    let key =
        |index: usize| RowKey { row: rows[index].row, event: rows[index].envelope.id.clone() };

    recorder.call("Settling, holding and waking");
    let until = Until::DestinationOpens("orders".into());
    let setback = Some(Setback { until, failures: Failures::default(), error: "missing".into() });
    let write = Step {
        renew: true,
        settle: vec![key(0)],
        hold: vec![Hold { rows: vec![rows[1].row, rows[2].row], setback }],
        wake: vec![Wake { destination: "orders".into(), heads: 1 }],
        ..Step::default()
    };
    store.step(&mut lease, write).await.unwrap();

    recorder.call("Settling a held event");
    store.step(&mut lease, Step { settle: vec![key(1)], ..Step::default() }).await.unwrap();

    recorder.call("Stopping");
    store.release(lease).await.unwrap();
    store.leave("relay").await.unwrap();
    recorder.assert_matches_snapshot("relay");
}
