//! The forms in which an event can arrive.

use std::sync::{Arc, Mutex};

use outbox_consumer::{Decoders, Outcome};
use outbox_core::{Event, Incoming, Message, Payload};
use outbox_store_sqlx::Dialect;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fixture::{Counted, Site};
use crate::handling::Count;
use crate::variant::SqlxSqlite;

#[derive(Serialize, Deserialize)]
struct Renamed(i64);

impl Event for Renamed {
    const TYPE: &str = "new";
    const AGGREGATE: &str = "counter";
    const FORMER_TYPES: &[&str] = &["old"];

    fn aggregate_id(&self) -> String {
        "0".into()
    }

    fn aggregate_version(&self) -> Option<i64> {
        Some(self.0)
    }
}

#[tokio::test]
async fn a_handler_gets_an_event_under_its_former_type_and_sees_its_version() {
    let (site, seen) = (Site::new(Dialect::Sqlite).await, Arc::new(Mutex::new(Vec::new())));
    let noted = seen.clone();
    let consumer = site.consumer::<SqlxSqlite>().on_async(async move |cx, Renamed(number)| {
        noted.lock().unwrap().push((number, cx.aggregate_version()));
        Ok(())
    });
    for message in
        [Message::bytes("counter", "0", "old", "6"), Message::json(&&Renamed(7)).unwrap()]
    {
        consumer.deliver(site.incoming(message)).await.unwrap();
    }
    assert_eq!(*seen.lock().unwrap(), [(6, None), (7, Some(7))]);
}

#[tokio::test]
async fn a_structured_cloud_event_is_the_same_event_as_in_binary_mode() {
    let site = Site::new(Dialect::Sqlite).await;
    let structured = |step: i64, rest: serde_json::Value| {
        let mut event = json!({
            "specversion": "1.0", "id": format!("0-{step}"), "source": site.prefix,
            "type": "counted", "subject": "0", "aggregatetype": "counter", "time": null,
        });
        event.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
        Incoming {
            content_type: Some("Application/CloudEvents+JSON; charset=utf-8".into()),
            body: Payload::Bytes(event.to_string().into()),
            ..Incoming::default()
        }
    };
    let decoders = Decoders::json().upgrade(2, |step: i64| Counted { counter: 0, step });
    let consumer = site.consumer::<SqlxSqlite>().on_with(decoders, Count);
    let damaged = structured(4, json!({ "data_base64": "secret!" }));
    for (message, outcome) in [
        (structured(1, json!({ "data": { "counter": 0, "step": 1 } })), Outcome::Handled),
        (site.incoming(Counted::message(0, 1)), Outcome::Duplicate),
        (structured(2, json!({ "schemaversion": 2, "data_base64": "Mg==" })), Outcome::Handled),
        (
            structured(
                3,
                json!({ "schemaversion": 2, "datacontenttype": "text/plain", "data": "3" }),
            ),
            Outcome::Handled,
        ),
        (damaged.clone(), Outcome::Parked),
        (site.incoming(Counted::message(0, 5)), Outcome::Parked),
        (Incoming { body: Payload::Bytes("secret".into()), ..damaged.clone() }, Outcome::Parked),
    ] {
        assert_eq!(consumer.deliver(message).await.unwrap(), outcome);
    }
    assert_eq!(site.counters().await, [3]);
    assert_eq!(site.parked_line().await, "0-4 parked, 0-5 waiting, ? parked");
    let parked = site.parked().await;
    assert_eq!(site.admin.message(parked[0].number).await.unwrap(), Some(damaged));
    let reasons = format!("{parked:?}");
    assert!(reasons.contains("not base64") && reasons.contains("no JSON object"), "{reasons}");
    assert!(!reasons.contains("secret"), "{reasons}");
}

#[tokio::test]
async fn a_structured_cloud_event_that_identify_names_is_left_whole() {
    let site = Site::new(Dialect::Sqlite).await;
    let body = json!({ "id": "inner", "source": "elsewhere", "counter": 0, "step": 1 });
    let message = Incoming {
        destination: "counters".into(),
        content_type: Some("application/cloudevents+json".into()),
        body: Payload::Bytes(body.to_string().into()),
        ..Incoming::default()
    };
    let consumer = site.consumer::<SqlxSqlite>().identify(|_, metadata| {
        metadata.id = Some("outer".into());
        metadata.event_type = Some(Counted::TYPE.into());
    });
    let consumer = consumer.on_async(async |cx, _: Counted| {
        assert_eq!((cx.id(), &*cx.metadata().source), ("outer", "counters"));
        Ok(())
    });
    assert_eq!(consumer.deliver(message).await.unwrap(), Outcome::Handled);
}
