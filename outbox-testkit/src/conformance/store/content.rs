//! Events come out as they went in.

use std::time::{Duration, SystemTime};

use outbox_core::store::{Fetched, Hold, Setback, Until, Write};
use outbox_core::{Envelope, Message, Payload, Timestamp};

use super::StoreFixture;
use super::harness::{ROOM, Relay, SHORT, awaiting, ids, setback, states};

fn payloads() -> Vec<Payload> {
    let json = [
        r#"{"z":1,"a":2,"z":3}"#,
        " {\n\t\"spaced\" :  [ 1 , 2.50, 1E+2 ] } ",
        r#"{"big":123456789012345678901234567890,"odd":9007199254740993}"#,
        r#"{"nul":"\u0000","escaped":"\u00e9\/\\","raw":"é𝄞'"}"#,
        "null",
    ];
    let bytes = [vec![0xff, 0xfe, 0, 0xc3, b'\\', b'\''], vec![], (0..=255).collect()];
    (json.into_iter().map(|text| Payload::Json(text.into())))
        .chain(bytes.map(Payload::Bytes))
        .chain([Payload::Bytes(vec![0xa5; 300_000]), Payload::None])
        .collect()
}

fn with_every_field(id: &str) -> Message {
    Message::bytes("typ'é", "a \"𝄞\" \\ %_", "order.paid; --", "body")
        .id(id)
        .content_type("application/x-thing; v=\"1\"")
        .schema_version(i32::MAX)
        .aggregate_version(i64::MAX)
        .correlation_id("𝄞".repeat(255))
        .causation_id("")
        .header("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
        .header("Quoted \"é\"", "line\nbreak \\ 𝄞")
        .header("empty", "")
        .destination("some.where")
        .key("NULL")
}

/// Without what a store may choose: the time, and the order of headers.
fn comparable(envelope: &Envelope) -> Envelope {
    let mut envelope = Envelope { created_at: Timestamp::default(), ..envelope.clone() };
    envelope.headers.sort();
    envelope
}

fn assert_intact(rows: &[Fetched], messages: &[Message]) {
    assert_eq!(rows.len(), messages.len(), "fetched {}", ids(rows));
    for message in messages {
        let (sent, _) = message.clone().seal(|| unreachable!()).expect("the message is valid");
        let row = rows.iter().find(|row| row.envelope.id == sent.id).expect("the id is unchanged");
        assert_eq!((comparable(&row.envelope), &row.defect), (comparable(&sent), &None));
    }
}

/// Reads each message, all of different aggregates, as a pending row and as a retried head.
async fn assert_survive_holding(fixture: &impl StoreFixture, messages: &[Message]) {
    fixture.enqueue(messages.to_vec()).await;
    let mut relay = Relay::start(fixture).await;
    let pending = relay.fetch_rows(ROOM).await;
    assert_intact(&pending, messages);
    for row in &pending {
        relay.hold(&row.envelope.id, setback(Until::OperatorActs)).await;
        fixture.retry(&row.envelope.id).await;
    }
    let held = relay.drain_rows(ROOM).await;
    assert_intact(&held, messages);
    assert!(pending.iter().all(|row| !row.held) && held.iter().all(|row| row.held));
    for row in &pending {
        let same = |held: &Fetched| (held.row, &held.envelope) == (row.row, &row.envelope);
        assert!(held.iter().any(same), "holding changed {row:?}");
    }
}

fn with_each_payload() -> Vec<Message> {
    let message = |(n, payload)| {
        Message::new("thing", format!("p{n}"), "happened", payload).id(format!("p{n}"))
    };
    payloads().into_iter().enumerate().map(message).collect()
}

pub async fn payloads_are_kept_byte_for_byte_also_when_held(fixture: &impl StoreFixture) {
    assert_survive_holding(fixture, &with_each_payload()).await;
}

pub async fn every_envelope_field_is_kept_also_when_held(fixture: &impl StoreFixture) {
    assert_survive_holding(fixture, &[with_every_field("é'\"\\𝄞")]).await;
}

pub async fn a_scheduled_event_comes_back_intact(fixture: &impl StoreFixture) {
    let mut messages = with_each_payload();
    messages.push(with_every_field("full"));
    fixture.enqueue(messages.iter().map(|m| m.clone().deliver_after(3 * SHORT)).collect()).await;
    let mut relay = Relay::start(fixture).await;
    let mut rows = Vec::new();
    while rows.len() < messages.len() {
        rows.extend(relay.await_rows().await);
    }
    assert_intact(&rows, &messages);
}

pub async fn an_event_gets_a_fresh_id_and_the_current_time(fixture: &impl StoreFixture) {
    let (message, slack) = (Message::bytes("thing", "a", "happened", ""), Duration::from_secs(600));
    fixture.enqueue(vec![message.clone(), message]).await;
    let rows = Relay::start(fixture).await.fetch_rows(ROOM).await;
    assert_ne!(rows[0].envelope.id, rows[1].envelope.id);
    let about_now = Timestamp::from(SystemTime::now() - slack)..(SystemTime::now() + slack).into();
    assert!(about_now.contains(&rows[0].envelope.created_at), "{:?}", rows[0]);
}

const LOOKALIKES: [&str; 5] = ["resume", "Resume", "résumé", "resume ", "re\u{301}sume\u{301}"];

pub async fn aggregates_that_only_look_alike_are_not_held_together(fixture: &impl StoreFixture) {
    let message = |kind, id, event: String| Message::bytes(kind, id, "happened", "").id(event);
    fixture.enqueue(vec![message("resume", "resume", "dead".into())]).await;
    let mut relay = Relay::start(fixture).await;
    relay.fetch().await;
    relay.hold("dead", setback(Until::OperatorActs)).await;

    let mut others = vec![message("resumer", "esume", "shifted".into())];
    for (n, name) in LOOKALIKES.into_iter().enumerate().skip(1) {
        others.push(message("resume", name, format!("id{n}")));
        others.push(message(name, "resume", format!("type{n}")));
    }
    assert_survive_holding(fixture, &others).await;
}

pub async fn event_ids_that_only_look_alike_are_different_events(fixture: &impl StoreFixture) {
    let message = |(n, id)| Message::bytes("thing", format!("a{n}"), "happened", "").id(id);
    fixture.enqueue(LOOKALIKES.into_iter().enumerate().map(message).collect()).await;
    let mut relay = Relay::start(fixture).await;
    relay.fetch().await;
    let dead = |id| Hold { rows: vec![relay.key(id).row], setback: setback(Until::OperatorActs) };
    let hold = LOOKALIKES.map(dead).into();
    relay.write(Write { hold, ..Write::default() }).await;
    fixture.retry("resume").await;
    assert_eq!(relay.fetch().await, "resume");
}

pub async fn destinations_that_only_look_alike_are_woken_apart(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1 d1 e1").await;
    for (id, destination) in ["a1", "b1", "c1", "d1", "e1"].into_iter().zip(LOOKALIKES) {
        relay.hold(id, awaiting(destination)).await;
    }
    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.acquired.awaited.len(), LOOKALIKES.len());
    relay.wake("resume", 10).await;
    assert_eq!(relay.fetch().await, "a1");
}

pub async fn no_error_text_makes_a_step_fail(fixture: &impl StoreFixture) {
    let mut relay = Relay::having(fixture, "a1 b1 c1 d1").await;
    let errors = ["nul \0 inside".into(), "𝄞é".repeat(17_000), "'\"\\ $1 ?".into(), String::new()];
    for (id, error) in ["a1", "b1", "c1", "d1"].into_iter().zip(errors) {
        relay.hold(id, setback(Until::OperatorActs).map(|dead| Setback { error, ..dead })).await;
    }
    assert_eq!(states(fixture).await, "a1:dead b1:dead c1:dead d1:dead");
}

/// A template can put all three names of an event in its destination.
pub async fn a_long_destination_can_be_awaited(fixture: &impl StoreFixture) {
    let destination = "𝄞é.𝄞".repeat(outbox_core::limits::MAX_DESTINATION_CHARS / 4);
    Relay::having(fixture, "a1").await.hold("a1", awaiting(&destination)).await;
    let mut relay = Relay::start(fixture).await;
    assert_eq!(relay.acquired.awaited, [destination.as_str()]);
    relay.wake(&destination, 1).await;
    assert_eq!(relay.fetch().await, "a1");
}
