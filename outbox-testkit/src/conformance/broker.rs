//! What every [`Broker`] must do. Implement [`Fixture`], and call
//! [`broker_conformance!`](crate::broker_conformance) in a test module.

use std::collections::HashSet;
use std::iter::repeat;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outbox_core::{Broker, BrokerError, Envelope, Incoming, Outcome, Outgoing, Payload, Timestamp};
use tokio::time::{sleep, timeout};

use crate::Outage;

/// One test's private corner of a server. Its methods panic when they fail.
pub trait Fixture: Sized {
    /// The adapter under test.
    type Broker: Broker;

    /// Creates the [`destination`](Self::destination), under a name that no other test uses.
    fn start() -> impl Future<Output = Self>;

    /// A new adapter that does not provision, and that [`interrupt`](Self::interrupt) cuts off.
    fn broker(&self) -> Self::Broker;

    /// A destination that starts empty and keeps one order: a single partition or queue.
    fn destination(&self) -> String;

    /// A valid destination that does not exist yet.
    fn missing_destination(&self) -> String;

    /// Makes the [`missing_destination`](Self::missing_destination) exist.
    fn create_missing_destination(&self) -> impl Future<Output = ()>;

    /// All that the server holds for `destination`, oldest first. A test asks once for each
    /// destination, so reading may consume.
    fn stored(&self, destination: &str) -> impl Future<Output = Vec<Incoming>>;

    /// A size of body that is refused at the [`destination`](Self::destination).
    fn oversized(&self) -> usize;

    /// Changes, each of which makes a message one that this broker can never carry.
    fn uncarriable(&self) -> Vec<fn(&mut Outgoing)>;

    /// Takes the server away from this fixture's adapters, for example with a
    /// [`Proxy`](crate::Proxy).
    fn interrupt(&self, outage: Outage) -> impl Future<Output = ()>;

    /// Ends the outage.
    fn resume(&self) -> impl Future<Output = ()>;

    /// Removes what the test created. It is called after a failure too, even in mid-outage.
    fn finish(self) -> impl Future<Output = ()>;
}

/// Expands to a `#[tokio::test]` for each case of [`conformance::broker`](crate::conformance::broker),
/// given a type that implements its `Fixture`. It needs tokio's `macros` and `rt-multi-thread`.
#[macro_export]
macro_rules! broker_conformance {
    ($fixture:ty) => {
        $crate::broker_cases!(broker, $fixture:
            envelope_and_body_arrive_unchanged,
            concurrent_publishes_are_all_stored,
            an_oversized_message_is_rejected_alone,
            an_uncarriable_message_is_rejected_alone,
            a_missing_destination_is_unusable_until_it_is_created,
            a_dropped_publish_disturbs_no_other,
            a_cut_connection_rejects_nothing_and_heals,
            a_silent_connection_rejects_nothing_and_heals,
            an_adapter_made_during_an_outage_connects_after_it,
        );
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! broker_cases {
    ($suite:ident, $fixture:ty: $($case:ident,)*) => {$(
        #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            $crate::conformance::broker::run($crate::conformance::$suite::$case::<$fixture>).await;
        }
    )*};
}

/// Runs `case` on a fresh fixture, and cleans up whether or not it passes.
pub async fn run<F: Fixture>(case: impl AsyncFnOnce(&F)) {
    let fixture = F::start().await;
    let result = AssertUnwindSafe(case(&fixture)).catch_unwind().await;
    fixture.finish().await;
    result.unwrap_or_else(|panic| resume_unwind(panic));
}

/// A small valid message. Its row is `number`, its id `e{number}`, and its aggregate its own.
pub fn message(destination: &str, number: i64) -> Outgoing {
    let envelope = Envelope {
        id: format!("e{number}").into(),
        aggregate_type: "order".into(),
        aggregate_id: number.to_string(),
        event_type: "order.paid".into(),
        payload: Payload::Json(format!(r#"{{"n":{number}}}"#)),
        created_at: Timestamp::from_micros(1_700_000_000_123_456),
        ..Envelope::default()
    };
    Outgoing::new("urn:outbox:conformance".into(), number, destination.to_owned(), envelope)
}

/// Waits for `future`, and panics with `what` if that takes over a minute.
pub async fn within_a_minute<T>(what: &str, future: impl Future<Output = T>) -> T {
    let ended = timeout(Duration::from_secs(60), future).await;
    ended.unwrap_or_else(|_| panic!("waited a minute for {what}"))
}

/// Resends `message` until it is acknowledged, as a relay does. A rejection is a failure.
pub async fn deliver(broker: &impl Broker, message: &Outgoing) {
    let mut last = None;
    let resending = async {
        loop {
            match broker.publish(message).await {
                Outcome::Acked => break,
                rejected @ Outcome::Rejected { .. } => panic!("{message:?} was {rejected:?}"),
                other => last = Some(other),
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let ended = timeout(Duration::from_secs(60), resending).await;
    assert!(ended.is_ok(), "{message:?} was not acknowledged in a minute; last: {last:?}");
}

fn messages(fixture: &impl Fixture, numbers: std::ops::Range<i64>) -> Vec<Outgoing> {
    numbers.map(|number| message(&fixture.destination(), number)).collect()
}

async fn publish_all(broker: &impl Broker, messages: &[Outgoing]) -> Vec<Outcome> {
    within_a_minute("outcomes", join_all(messages.iter().map(|sent| broker.publish(sent)))).await
}

/// An adapter that has delivered message 0, so that a slow first connection fails no test.
async fn connected<F: Fixture>(fixture: &F) -> F::Broker {
    let broker = fixture.broker();
    deliver(&broker, &message(&fixture.destination(), 0)).await;
    broker
}

async fn stored_ids(fixture: &impl Fixture, destination: &str) -> HashSet<String> {
    let stored = fixture.stored(destination).await;
    stored.iter().map(|found| found.attribute("id").expect("an id").to_owned()).collect()
}

fn assert_among<'a>(stored: &HashSet<String>, acked: impl IntoIterator<Item = &'a Outgoing>) {
    for sent in acked {
        let id = sent.envelope.id.as_str();
        assert!(stored.contains(id), "{id} was acknowledged but is not stored");
    }
}

/// Fills an event with text that some protocol gives a meaning to. Its aggregate is the seed.
fn scramble(event: &mut Envelope) {
    let pieces = "a| |\t|\r\n|%|%41|\"|\\|:|,|=|é|🦀|\u{a0}|\u{7f}|ce_id|Nats-Msg-Id:".split('|');
    let pieces = Vec::from_iter(pieces);
    let mut rng = fastrand::Rng::with_seed(event.aggregate_id.parse().expect("it is a number"));
    let mut text = || String::from_iter((0..6).map(|_| pieces[rng.usize(..pieces.len())]));
    (event.id, event.aggregate_id, event.event_type) = (text().into(), text(), text());
    (event.correlation_id, event.payload) = (Some(text()), Payload::Bytes(text().into()));
}

/// Bodies keep every byte, and attributes every character.
pub async fn envelope_and_body_arrive_unchanged<F: Fixture>(fixture: &F) {
    let changes: [fn(&mut Envelope); 9] = [
        |_| {},
        |event| event.payload = Payload::Bytes((0..=255).chain(*b"\r\n\r\n").collect()),
        |event| event.payload = Payload::Bytes(Vec::new()),
        |event| event.payload = Payload::None,
        |event| event.payload = Payload::Json(r#" {"b": 9007199254740993,"a":"\u0000"} "#.into()),
        |event| (event.id, event.aggregate_id) = ("é-注文-🦀".into(), "Ünï".into()),
        |event| (event.id, event.aggregate_id) = (" padded ".into(), "42 ".into()),
        |event| (event.id, event.aggregate_id) = ("100%25 \"%\"+%zz".into(), "a\r\nb: c".into()),
        |event| {
            event.content_type = Some("application/avro; version=2".into());
            (event.schema_version, event.aggregate_version) = (Some(3), Some(i64::MAX));
            event.correlation_id = Some("conversation 1".into());
            event.causation_id = Some("cause/é".into());
            event.key = Some("another key".into());
            let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
            event.headers =
                vec![("traceparent".into(), trace.into()), ("tenant".into(), "50%20 é".into())];
        },
    ];
    let broker = fixture.broker();
    let mut sent = messages(fixture, 0..changes.len() as i64 + 30);
    let changes = changes.into_iter().chain(repeat(scramble as fn(&mut Envelope)));
    for (message, change) in sent.iter_mut().zip(changes) {
        change(&mut message.envelope);
        deliver(&broker, message).await;
    }
    let mut stored = fixture.stored(&fixture.destination()).await;
    stored.dedup();
    assert_eq!(stored.len(), sent.len(), "{stored:#?}");
    for (mut found, sent) in stored.into_iter().zip(&sent) {
        let mut expected = Incoming::from(sent);
        assert_eq!(found.body.as_bytes(), sent.body());
        for message in [&mut found, &mut expected] {
            message.attributes.sort();
            message.headers.sort();
            message.body = Payload::None;
            message.stored_at = None;
        }
        // Not every broker has keys.
        expected.key = expected.key.filter(|_| found.key.is_some());
        assert_eq!(found, expected);
    }
}

/// Thousands of publishes at once are each acknowledged and stored.
pub async fn concurrent_publishes_are_all_stored<F: Fixture>(fixture: &F) {
    let broker = connected(fixture).await;
    let sent = messages(fixture, 1..2_001);
    for outcome in publish_all(&broker, &sent).await {
        assert_eq!(outcome, Outcome::Acked);
    }
    assert_eq!(broker.probe().await, Ok(()));
    assert_among(&stored_ids(fixture, &fixture.destination()).await, &sent);
}

/// A body over the limit is rejected, and its neighbours are acknowledged.
pub async fn an_oversized_message_is_rejected_alone<F: Fixture>(fixture: &F) {
    let mut bad = message(&fixture.destination(), -1);
    bad.envelope.payload = Payload::Bytes(vec![b'x'; fixture.oversized()]);
    rejected_alone(fixture, vec![bad]).await;
}

/// A header or destination that the protocol cannot carry is rejected, and harms no neighbour.
pub async fn an_uncarriable_message_is_rejected_alone<F: Fixture>(fixture: &F) {
    let spoilt = fixture.uncarriable().into_iter().zip(1..).map(|(spoil, number)| {
        let mut bad = message(&fixture.destination(), -number);
        spoil(&mut bad);
        bad
    });
    rejected_alone(fixture, spoilt.collect()).await;
}

async fn rejected_alone(fixture: &impl Fixture, bad: Vec<Outgoing>) {
    assert!(!bad.is_empty(), "the fixture names no bad message");
    let broker = connected(fixture).await;
    let (before, after) = (messages(fixture, 1..51), messages(fixture, 51..101));
    let mixed = [&before[..], &bad, &after].concat();
    for (sent, outcome) in mixed.iter().zip(publish_all(&broker, &mixed).await) {
        match &outcome {
            Outcome::Rejected { why, .. } if sent.row < 0 => assert!(!why.contains('\n'), "{why}"),
            Outcome::Acked if sent.row > 0 => {}
            _ => panic!("message {} was {outcome:?}; only negative ones are bad", sent.row),
        }
    }
    let stored = stored_ids(fixture, &fixture.destination()).await;
    assert_among(&stored, before.iter().chain(&after));
    assert!(bad.iter().all(|sent| !stored.contains(sent.envelope.id.as_str())));
}

/// A missing destination blames no message, stops no other destination, and needs no restart.
pub async fn a_missing_destination_is_unusable_until_it_is_created<F: Fixture>(fixture: &F) {
    let broker = connected(fixture).await;
    let missing = fixture.missing_destination();
    let mut mixed = messages(fixture, 1..41);
    mixed.iter_mut().step_by(2).for_each(|sent| sent.destination = missing.clone());
    for (sent, outcome) in mixed.iter().zip(publish_all(&broker, &mixed).await) {
        match outcome {
            Outcome::Unusable(_) if sent.destination == missing => {}
            Outcome::Acked if sent.destination != missing => {}
            _ => panic!("a message to {} was {outcome:?}", sent.destination),
        }
    }
    assert_eq!(broker.probe().await, Ok(()));

    fixture.create_missing_destination().await;
    deliver(&broker, &mixed[0]).await;
    assert_among(&stored_ids(fixture, &missing).await, &mixed[..1]);
    let stored = stored_ids(fixture, &fixture.destination()).await;
    assert_among(&stored, mixed.iter().skip(1).step_by(2));
}

/// The answer to an abandoned publish is not taken for the answer to another.
pub async fn a_dropped_publish_disturbs_no_other<F: Fixture>(fixture: &F) {
    let broker = connected(fixture).await;
    for abandoned in messages(fixture, 1..101) {
        let _ = broker.publish(&abandoned).now_or_never();
    }
    let mixed =
        [message(&fixture.missing_destination(), 101), message(&fixture.destination(), 102)];
    let outcomes = publish_all(&broker, &mixed).await;
    assert!(matches!(outcomes[..], [Outcome::Unusable(_), Outcome::Acked]), "{outcomes:?}");
    assert_among(&stored_ids(fixture, &fixture.destination()).await, &mixed[1..]);
}

/// A server that closes its connections makes outcomes unknown, until it is back.
pub async fn a_cut_connection_rejects_nothing_and_heals<F: Fixture>(fixture: &F) {
    rides_out(fixture, Outage::Cut).await;
}

/// A server that stops answering makes outcomes unknown, until it is back.
pub async fn a_silent_connection_rejects_nothing_and_heals<F: Fixture>(fixture: &F) {
    rides_out(fixture, Outage::Silent).await;
}

async fn rides_out(fixture: &impl Fixture, outage: Outage) {
    let broker = connected(fixture).await;
    let (caught, during) = (messages(fixture, 1..201), messages(fixture, 201..221));
    let (caught_outcomes, (outcomes, probed)) =
        tokio::join!(publish_all(&broker, &caught), async {
            tokio::task::yield_now().await;
            fixture.interrupt(outage).await;
            tokio::join!(publish_all(&broker, &during), within_a_minute("a probe", broker.probe()))
        });
    assert!(matches!(probed, Err(BrokerError::Unavailable(_))), "the probe gave {probed:?}");
    for outcome in outcomes {
        assert!(matches!(outcome, Outcome::Unknown(_)), "{outcome:?} during an outage");
    }

    fixture.resume().await;
    join_all(during.iter().map(|sent| deliver(&broker, sent))).await;
    assert_eq!(broker.probe().await, Ok(()));
    let stored = stored_ids(fixture, &fixture.destination()).await;
    assert_among(&stored, &during);
    for (sent, outcome) in caught.iter().zip(caught_outcomes) {
        match outcome {
            Outcome::Acked => assert_among(&stored, [sent]),
            Outcome::Unknown(_) => {}
            _ => panic!("{outcome:?} as an outage began"),
        }
    }
}

/// A relay can start while its broker is down.
pub async fn an_adapter_made_during_an_outage_connects_after_it<F: Fixture>(fixture: &F) {
    fixture.interrupt(Outage::Cut).await;
    let broker = fixture.broker();
    let probed = within_a_minute("a probe", broker.probe()).await;
    assert!(matches!(probed, Err(BrokerError::Unavailable(_))), "the probe gave {probed:?}");

    fixture.resume().await;
    // Probes alone must bring it back: a relay publishes nothing until one succeeds.
    within_a_minute("a probe to succeed", async {
        while broker.probe().await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
    let sent = message(&fixture.destination(), 1);
    deliver(&broker, &sent).await;
    assert_among(&stored_ids(fixture, &fixture.destination()).await, [&sent]);
}
