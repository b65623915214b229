//! The official CloudEvents SDK, as a witness.

use outbox_testkit::conformance::broker::{Fixture, deliver, message, within_a_minute};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::fixture::{PYTHON, with_rabbit};

const READER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cloudevents/read.py");

#[tokio::test(flavor = "multi_thread")]
async fn the_cloudevents_sdk_for_python_reads_our_messages() {
    with_rabbit(async |rabbit| {
        let mut sent = message(&rabbit.destination(), 7);
        let full = &mut sent.envelope;
        (full.aggregate_id, full.aggregate_version) = ("注文 50%".into(), Some(3));
        (full.correlation_id, full.causation_id) = (Some("talk".into()), Some("e0".into()));
        full.schema_version = Some(2);
        deliver(&rabbit.broker(), &sent).await;

        let mut reader = Command::new(PYTHON);
        reader.args([READER, rabbit.url.as_str(), &rabbit.destination()]).kill_on_drop(true);
        let output = within_a_minute("the SDK", reader.output()).await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let expected = json!({
            "specversion": "1.0",
            "id": "e7",
            "source": "urn:outbox:conformance",
            "type": "order.paid",
            "subject": "注文 50%",
            "time": "2023-11-14T22:13:20.123456Z",
            "datacontenttype": "application/json",
            "aggregatetype": "order",
            "aggregateversion": "3",
            "schemaversion": "2",
            "correlationid": "talk",
            "causationid": "e0",
            "data": { "n": 7 },
        });
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
    })
    .await;
}
