//! Sending without a future for each message. What it does not take goes to `publish`.

use std::sync::Arc;

use bytes::Bytes;
use outbox_core::run::{Receipt, Run};
use outbox_core::{Outcome, Outgoing};

use crate::batch::Batch;
use crate::batch_limits::{self, Advice, Lengths};
use crate::publisher::{MAX_BODY_BYTES, Publisher};
use crate::session::{Answer, Packet, Session};
use crate::wire;

/// A message that is on its way, and who is to hear of its outcome.
pub(crate) struct Delivery {
    pub message: Arc<Outgoing>,
    receipt: Receipt,
    publisher: Arc<Publisher>,
}

impl Delivery {
    pub fn finish(self, answer: Answer) {
        let Self { message, receipt, publisher } = self;
        match publisher.interpret(&message, answer) {
            Ok(outcome) => receipt.answer(outcome),
            // Dropping the receipt would have the relay send it again, and wait as long again, only
            // to get this far.
            Err(result) => drop(tokio::spawn(async move {
                receipt.answer(publisher.conclude(&message, result).await);
            })),
        }
    }
}

/// Starts to send the first messages of `run`, and returns how many.
pub(crate) fn send(publisher: &Arc<Publisher>, run: Run<'_>) -> usize {
    let Some(session) = publisher.connector.current() else { return 0 };
    let messages = run.messages();
    let Some(first) = messages.first() else { return 0 };
    if let Some(batch) = plan_batch(publisher, &session, messages) {
        let count = batch.len();
        tokio::spawn(send_batch(publisher.clone(), session, batch, first.clone(), run.receipt()));
        return count;
    }
    // Asking early takes a timer for each message, which only `publish` has.
    if publisher.missing.asks_early() {
        return 0;
    }
    let Some(packet) = encode(first) else { return 0 };
    let delivery = || Delivery {
        message: first.clone(),
        receipt: run.receipt(),
        publisher: publisher.clone(),
    };
    session.try_queue(&first.destination, packet, delivery).into()
}

fn plan_batch(
    publisher: &Arc<Publisher>,
    session: &Session,
    messages: &[Arc<Outgoing>],
) -> Option<Batch> {
    if messages.len() < batch_limits::SHORTEST || !session.knows_batches {
        return None;
    }
    let first = messages.first()?;
    let Lengths { shortest, longest } = match publisher.batch_limits.advise(&first.destination) {
        Advice::Batch(lengths) => lengths,
        Advice::SendSingly => return None,
        Advice::LookUp => {
            let (publisher, first) = (publisher.clone(), first.clone());
            tokio::spawn(async move {
                publisher.batch_limits.look_up(&publisher.connector, &first.destination).await;
            });
            return None;
        }
    };
    if messages.len().min(longest) < shortest {
        return None;
    }
    let slot = publisher.batch_slots.clone().try_acquire_owned().ok()?;
    let packets = messages.iter().take(longest).map_while(encode);
    Batch::gather(packets, shortest, session.client.max_payload(), slot)
}

/// Drops the receipt at any failure, so that `publish` finds out which message is at fault.
async fn send_batch(
    publisher: Arc<Publisher>,
    session: Arc<Session>,
    batch: Batch,
    first: Arc<Outgoing>,
    receipt: Receipt,
) {
    let (subject, count) = (&first.destination, batch.len());
    match batch.store(&session, subject).await {
        Ok(answer) if matches!(publisher.read_acknowledgement(&answer), Ok(Outcome::Acked)) => {
            receipt.answer(Outcome::Acked);
        }
        // The stream is in the wrong domain.
        Ok(_) => {}
        Err(failure) => {
            tracing::debug!(subject, count, %failure, "a batch failed");
            publisher.batch_limits.note_failure(subject, count, &failure);
        }
    }
}

/// `None` for a message that `publish` rejects.
fn encode(message: &Arc<Outgoing>) -> Option<Packet> {
    struct Body(Arc<Outgoing>);
    impl AsRef<[u8]> for Body {
        fn as_ref(&self) -> &[u8] {
            self.0.body()
        }
    }
    if message.body().len() > MAX_BODY_BYTES {
        return None;
    }
    let headers = wire::headers(message).ok()?;
    Some(Packet { headers, body: Bytes::from_owner(Body(message.clone())) })
}
