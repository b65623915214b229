//! Calls `Broker::send` as a relay does.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use async_nats::jetstream;
use futures_util::{StreamExt, TryStreamExt, stream};
use outbox_broker_nats::Nats;
use outbox_core::run::{Answers, Run, Ticket};
use outbox_core::{Broker, Outcome, Outgoing, Payload};
use outbox_testkit::conformance::broker::{deliver, message, within_a_minute};
use serde_json::{Value, json};

use crate::support::pause;

/// The length of the shortest run that goes as a batch, and the same on disk with one replica.
pub const SHORTEST: usize = 16;
pub const SHORTEST_ON_DISK: usize = 128;

/// One aggregate's events, with bodies of `bytes`.
pub fn events(subject: &str, numbers: Range<i64>, bytes: usize) -> Vec<Arc<Outgoing>> {
    let event = |number| {
        let mut event = message(subject, number);
        event.envelope.aggregate_id = "hot".into();
        event.envelope.payload = Payload::Bytes(vec![b'x'; bytes]);
        Arc::new(event)
    };
    numbers.map(event).collect()
}

/// How many of `run` the adapter takes, and then its answer. That is `None` if it takes nothing or
/// drops the receipt.
pub fn offer(
    nats: &Nats,
    run: &[Arc<Outgoing>],
) -> (usize, impl Future<Output = Option<Outcome>> + use<>) {
    let answers = Answers::default();
    let taken = nats.send(Run::new(run, Ticket(0), &answers));
    let answer = async move {
        if taken == 0 {
            return None;
        }
        let answered = poll_fn(|context| answers.poll_take(context));
        within_a_minute("a receipt", answered).await.remove(0).1
    };
    (taken, answer)
}

/// Delivers all of `run`, one at a time after a failure. Gives the length of each part that was
/// acknowledged as it was sent.
pub async fn relay(nats: &Nats, mut run: &[Arc<Outgoing>]) -> Vec<usize> {
    let mut acknowledged = Vec::new();
    while !run.is_empty() {
        let (taken, answer) = offer(nats, run);
        let (part, rest) = run.split_at(taken.max(1));
        match answer.await {
            Some(Outcome::Acked) => acknowledged.push(taken),
            _ => deliver_singly(nats, part).await,
        }
        run = rest;
    }
    acknowledged
}

pub async fn deliver_singly(nats: &Nats, run: &[Arc<Outgoing>]) {
    for message in run {
        deliver(nats, message).await;
    }
}

pub fn knows_batches(jetstream: &jetstream::Context) -> bool {
    jetstream.client().is_server_compatible(2, 12, 1)
}

/// Creates or updates a stream. The client's own `Config` lacks `allow_atomic`, which an old server
/// ignores.
pub async fn configure(jetstream: &jetstream::Context, verb: &str, config: Value) {
    let call = format!("STREAM.{verb}.{}", config["name"].as_str().unwrap());
    let answer: Value = jetstream.request(call, &config).await.unwrap();
    assert!(answer["error"].is_null(), "{answer}");
}

/// The settings of a stream that takes short batches, and is named like its subject.
pub fn batching(name: &str) -> Value {
    json!({ "name": name, "subjects": [name], "storage": "memory", "allow_atomic": true })
}

/// Sends events with negative numbers, until the adapter sends `length` of them at once.
pub async fn warm_up(nats: &Nats, jetstream: &jetstream::Context, subject: &str, length: usize) {
    static USED: AtomicI64 = AtomicI64::new(0);
    let unused_numbers = || {
        let end = USED.fetch_sub(length as i64, Ordering::Relaxed);
        end - length as i64..end
    };
    within_a_minute("a batch", async {
        loop {
            let parts = relay(nats, &events(subject, unused_numbers(), 1)).await;
            if parts == [length] || !knows_batches(jetstream) {
                break;
            }
            pause().await;
        }
    })
    .await;
}

/// The numbers of the events in a stream, oldest first, without those of [`warm_up`].
pub async fn stored(jetstream: &jetstream::Context, name: &str) -> Vec<i64> {
    let stream = jetstream.get_stream(name).await.unwrap();
    let state = &stream.cached_info().state;
    let sequences = stream::iter(state.first_sequence.max(1)..=state.last_sequence);
    let found = sequences.map(|sequence| stream.get_raw_message(sequence)).buffered(32);
    let found: Vec<_> = found.try_collect().await.unwrap();
    let ids = found.iter().map(|found| found.headers.get("ce-id").unwrap().as_str());
    ids.map(|id| id[1..].parse().unwrap()).filter(|number| *number >= 0).collect()
}

/// Returns once the server has read all that this client has sent, such as a subscription.
pub async fn round_trip(jetstream: &jetstream::Context) {
    let _: Value = jetstream.request("INFO", &json!({})).await.unwrap();
}
