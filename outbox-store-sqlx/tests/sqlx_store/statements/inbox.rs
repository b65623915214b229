//! The statements of `outbox-sql/src/inbox`.

use std::time::Duration;

use outbox_core::inbox::{Cause, Claim, Deferral, InboxStore, InboxTransaction, Parking};
use outbox_core::{Incoming, Payload, Timestamp};
use outbox_sql::Dialect;
use outbox_sql::inbox::{Aggregate, Inbox, InboxAdmin, Key, ParkedFilter, ParkedState};

use super::recorder::Recorder;
use crate::fixture::{Database, MINUTE, on};

const ORDER: Aggregate<'_> = Aggregate { source: "shop", kind: "order", id: "x" };

fn key(id: &str) -> Key<'_> {
    Key::new(ORDER.source, id).unwrap()
}

fn in_state(state: ParkedState) -> ParkedFilter {
    ParkedFilter { state: Some(state), ..ParkedFilter::default() }
}

on!(postgres, mysql, sqlite: inbox_statements_are_pinned);
async fn inbox_statements_are_pinned(db: &Database) {
    let table = format!("{}.inbox", db.schema);
    let inbox = Inbox::named("billing").in_table(&table).unwrap();
    inbox.migrate(db.pool.clone()).await.unwrap();
    let recorder = Recorder::new(db);
    let store = inbox.store(recorder.clone());
    let admin = InboxAdmin::new(&table, recorder.clone()).unwrap();
    let order = store.aggregate_key(ORDER);
    let stored_at = Some(Timestamp::from_micros(1));
    let small = Incoming { stored_at, ..Incoming::default() };
    let park = async |message, id, cause: Cause| {
        let event_type = Some("paid");
        let parking =
            Parking { message, id: Some(id), event_type, aggregate: ORDER, cause: &cause };
        store.park(parking).await.unwrap();
    };
    let deferral = |retry_in| Deferral { why: "a bug".into(), tries: Default::default(), retry_in };

    recorder.call("the guards alone");
    let mut first = inbox.begin(&recorder, key("a")).await.unwrap().unwrap();
    assert!(inbox.claim(&mut first, key("b")).await.unwrap());
    let _ = inbox.advance(&mut first, ORDER, 1).await.unwrap();
    first.commit().await.unwrap();

    recorder.call("the loop starts");
    store.prepare().await.unwrap();

    recorder.call("the loop handles an event, and then a copy of it");
    let claim = |id, aggregate| Claim { key: key(id), stored_at, aggregate };
    for _ in 0..2 {
        let begun = store.begin(&[claim("c", &order)], MINUTE).await.unwrap();
        if let Some(handling) = begun.transaction {
            handling.commit().await.unwrap();
        }
    }

    recorder.call("the loop parks a message");
    park(&small, "d", Cause::Deferred(deferral(None))).await;

    recorder.call("the loop handles a batch: a copy, an event behind a parked one, and a new one");
    let other = store.aggregate_key(Aggregate { id: "y", ..ORDER });
    let batch = [claim("c", &order), claim("f", &order), claim("g", &other)];
    store.begin(&batch, MINUTE).await.unwrap().transaction.unwrap().commit().await.unwrap();

    recorder.call("the loop keeps a message that has no handler");
    park(&small, "e", Cause::Unhandled).await;

    recorder.call("inbox list");
    let filter = ParkedFilter { consumer: Some("billing".into()), ..in_state(ParkedState::Parked) };
    let head = admin.list(&filter, 0, 10).await.unwrap()[0].number;
    assert_eq!(admin.count(&ParkedFilter::default()).await.unwrap(), 2);
    assert_eq!(admin.types(&ParkedFilter::default()).await.unwrap().len(), 2);

    recorder.call("inbox show");
    assert_eq!(admin.message(head).await.unwrap().unwrap().stored_at, stored_at);

    recorder.call("inbox retry");
    assert_eq!(admin.retry(&ParkedFilter::default()).await.unwrap(), 2);

    recorder.call("the loop resumes a head, fails, and defers it");
    assert_eq!(store.survey(10).await.unwrap().due.len(), 1);
    let (handling, _) = store.resume(&order, MINUTE).await.unwrap().unwrap();
    handling.roll_back().await.unwrap();
    store.defer_head(&order, head, &deferral(Some(MINUTE))).await.unwrap();

    recorder.call("the loop keeps a retried message again");
    let retried = admin.list(&in_state(ParkedState::Waiting), 0, 1).await.unwrap()[0].number;
    store.keep_again(&order, retried).await.unwrap();

    recorder.call("inbox discard");
    assert_eq!(admin.discard_among(&ParkedFilter::default(), &[head]).await.unwrap(), 1);
    assert_eq!(admin.discard(&ParkedFilter::default()).await.unwrap(), 1);

    if db.store.dialect() == Dialect::MySql {
        recorder.call("the loop parks a message that is larger than a packet");
        let packet = db.sql("SELECT @@max_allowed_packet").await[0].int(0).unwrap();
        let large = Incoming { body: Payload::Bytes(vec![0; packet as usize]), ..small.clone() };
        let parking = Parking {
            message: &large,
            id: None,
            event_type: None,
            aggregate: ORDER,
            cause: &Cause::Unhandled,
        };
        store.park(parking).await.unwrap();
    }

    recorder.call("cleaning up");
    tokio::time::sleep(Duration::from_millis(5)).await;
    let cleanup = admin.cleanup("billing", Duration::ZERO).await.unwrap();
    assert_eq!(cleanup.expired().await.unwrap(), Some(6));
    assert_eq!(inbox.retention(Duration::ZERO).clean_up(recorder.clone()).await.unwrap(), 6);

    recorder.assert_matches_snapshot("inbox");
}
