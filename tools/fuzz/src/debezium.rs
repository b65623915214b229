use outbox_core::Payload;
use outbox_core::wire::{Debezium, Wire};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

use crate::Parser;
use crate::support::{EVENTS, accepted, outgoing, parts};

/// The body that `text` gets when payloads are expanded.
fn expanded(text: &str) -> Vec<u8> {
    let router = Debezium::default().set("value.converter", "JsonConverter").unwrap();
    let router = router.set("table.expand.json.payload", "true").unwrap();
    let mut message = outgoing(EVENTS[0]).unwrap();
    message.envelope.payload = Payload::Json(text.into());
    Wire::Debezium(router).reshape(&mut message);
    message.body().to_vec()
}

/// Whether nothing has changed, but that nulls and empty arrays come and go in objects.
fn keeps(sent: &Value, written: &Value) -> bool {
    match (sent, written) {
        (Value::Object(left), Value::Object(right)) => {
            left.keys().chain(right.keys()).all(|name| keeps(&sent[name], &written[name]))
        }
        (Value::Array(sent), Value::Array(written)) => {
            sent.len() == written.len() && sent.iter().zip(written).all(|(a, b)| keeps(a, b))
        }
        (Value::Null, Value::Array(written)) => written.is_empty(),
        // serde_json does not always find the nearest double.
        (Value::Number(sent), Value::Number(written)) if written.is_f64() => {
            let (sent, written) = (sent.as_f64().unwrap(), written.as_f64().unwrap());
            (sent - written).abs() <= written.abs() * 1e-12 + 1e-300
        }
        _ => sent == written,
    }
}

/// Any payload is sent as JSON: as a string, or with the values that serde_json reads in it.
pub const PAYLOAD: Parser = Parser {
    examples: &[
        r#"{"id":9007199254740993,"price":1.50,"tiny":-1e-7,"ok":true,"none":null,"é":"\n\ud834\udd1e"}"#,
        r#"{"lines":[{"a":1},null,{"b":[[],[2.5]],"a":null}],"empty":[],"a":{},"a":{"b":"c"}}"#,
        r#"{"mixed":[1,"a"]} trailing"#,
    ],
    property: |input| {
        let body = expanded(input);
        serde_json::from_slice::<IgnoredAny>(&body).unwrap();
        // A `Value` holds neither a very deep text nor a very large number.
        let Ok(sent) = serde_json::from_slice::<Value>(&body) else { return };
        match (&sent["payload"], Deserializer::from_str(input).into_iter().next()) {
            (Value::String(text), _) => assert_eq!(text, input),
            (sent, Some(Ok(written))) => assert!(keeps(sent, &written), "{sent}"),
            _ => {}
        }
    },
};

#[test]
fn a_long_name_over_many_objects_is_not_repeated_without_bound() {
    let members = Vec::from_iter((0..1000).map(|n| format!(r#""{n}":{{}}"#))).join(",");
    let payload = format!(r#"{{"{}":{{{members}}}}}"#, "n".repeat(50_000));
    assert!(expanded(&payload).len() < 2 * payload.len());
}

/// A property means the same with a prefix or spaces, and none makes a key that is not JSON.
pub const SETTINGS: Parser = Parser {
    examples: &[
        "key.column|BIGINT(20)  not null|42",
        "key.column|uuid|\"é𝄞\n",
        "value.converter|org.apache.kafka.connect.json.JsonConverter|1",
        "key.converter.schemas.enable|False|+1",
        "table.fields.additional.placement|type:header:eventType, aggregate_id:header|1",
    ],
    property: |input| {
        let [name, value, key] = parts(input);
        let start = Debezium::default().set("key.converter", "JsonConverter").unwrap();
        let Some(router) = accepted(start.clone().set(name, value)) else { return };
        if !name.contains("transforms.") {
            let prefixed = format!(" transforms.outbox.{} ", name.trim());
            assert_eq!(start.set(&prefixed, &format!(" {value} ")).as_ref(), Ok(&router));
        }
        let mut message = outgoing(EVENTS[0]).unwrap();
        message.envelope.key = Some(key.into());
        let router = router.set("key.converter", "JsonConverter").unwrap();
        Wire::Debezium(router).reshape(&mut message);
        let json: Value = serde_json::from_str(message.key()).unwrap();
        match json.get("payload").unwrap_or(&json) {
            Value::String(text) => assert_eq!(text, key),
            number => assert_eq!(number.as_i64(), Some(key.parse().unwrap())),
        }
    },
};
