//! The benchmark's tests compare these messages with real Debezium's.

use crate::support::{BROKERS, Database, Engine, Kind, Topic, event, eventually};

#[tokio::test]
async fn every_broker_carries_the_id_header_and_the_converted_body_and_no_attributes() {
    for kind in BROKERS {
        let (database, topic) = (Database::migrated(Engine::Sqlite).await, Topic::open(kind).await);
        database.enqueue([event("42", 1).header("id", "the writer's own")]).await;
        let options = "key.converter=JsonConverter\nkey.converter.schemas.enable=false\n\
            value.converter=JsonConverter\nvalue.converter.schemas.enable=false";
        let relay = topic.relay(&database).args(["--drain", "--wire", "debezium"]);
        relay.env("OUTBOX_WIRE_OPTION", options).succeeds().await;
        eventually("the event arrives", async || !topic.arrived().is_empty()).await;
        let message = topic.arrived().remove(0);
        let ids = message.headers.iter().filter(|(name, _)| name == "id").map(|(_, id)| id);
        assert_eq!(Vec::from_iter(ids), ["42-1"], "{kind:?}");
        assert_eq!(message.body.as_bytes(), br#""{\"version\": 1}""#);
        assert_eq!(message.key.as_deref(), (kind == Kind::Kafka).then_some("\"42\""));
        assert_eq!((message.attributes, message.content_type), (vec![], None));
    }
}

#[tokio::test]
async fn a_format_that_cannot_be_matched_is_refused_before_anything_is_sent() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([event("42", 1)]).await;
    for (wire, option, cause) in [
        (
            "debezium",
            "value.converter=io.confluent.connect.avro.AvroConverter",
            "must be StringConverter",
        ),
        ("debezium", "table.expand.json.payload=true", "needs value.converter"),
        ("debezium", "table.fields.additional.placement=type:envelope", "only in headers"),
        ("debezium", "value.convertor=JsonConverter", "not known"),
        ("cloudevents", "value.converter=JsonConverter", "--wire debezium"),
    ] {
        let relay = database.command(&["relay", "--broker", "stdout:", "--drain", "--wire", wire]);
        let error = relay.args(["--wire-option", option]).fails().await;
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(database.count("pending").await, 1);
}
