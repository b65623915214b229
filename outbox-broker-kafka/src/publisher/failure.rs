//! What an error says about a record, its topic and its producer.

use outbox_core::{Outcome, Outgoing};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::context::Context;
use super::topics;

/// Why a record was not stored.
pub(super) enum Failure {
    /// The server refused the record's whole batch, for this reason.
    Refused(&'static str),
    /// The producer did not know the record's partition, and is being replaced.
    Outdated,
    Other(Outcome),
}

pub(super) fn classify(producer: &Context, topic: &str, error: Code) -> Failure {
    if let Some(reason) = refusal(error) {
        return Failure::Refused(reason);
    }
    let why = match error {
        Code::UnknownPartition => return Failure::Outdated,
        Code::QueueFull => {
            "the Kafka client's queue stayed full; see queue.buffering.max.kbytes".into()
        }
        Code::NoOffset => format!("Kafka gave no offset for a record of topic {topic}"),
        _ => match topics::unusable(topic, error) {
            Some(unusable) => return Failure::Other(unusable),
            None => {
                let what = format!("Kafka did not confirm a record for topic {topic} ({error})");
                producer.health.explain(&what)
            }
        },
    };
    Failure::Other(Outcome::Unknown(why))
}

/// A server that hangs up on a large request looks like one that restarts, so the record is not
/// rejected for it.
pub(super) fn classify_large(producer: &Context, message: &Outgoing, error: Code) -> Failure {
    let (topic, bytes) = (&message.destination, message.body().len());
    let what = match error {
        Code::BrokerTransportFailure => "closed the connection on",
        Code::MessageTimedOut => "did not confirm",
        _ => return classify(producer, topic, error),
    };
    Failure::Other(Outcome::Unknown(format!(
        "Kafka {what} a record for topic {topic} with a body of {bytes} bytes; if smaller ones are \
         stored, its size is the likely cause: raise the server's limit on a request \
         (socket.request.max.bytes), or discard the event"
    )))
}

pub(super) fn over_the_clients_limit() -> Failure {
    let why = "the record is larger than the Kafka option message.max.bytes; raise that";
    Failure::Other(Outcome::Rejected { permanent: false, why: why.into() })
}

/// Whether a producer of single records must be replaced after this error.
pub(super) fn spoils_producer(topic: &str, error: Code) -> bool {
    match error {
        Code::QueueFull => false,
        // The server now checks this producer's sequence numbers, which it does not do for the
        // first batches of a new one (see `OffsetCheck`).
        Code::NoOffset => false,
        // The topic has been deleted since its lookup. The producer's sequence numbers would not
        // fit a new topic of that name.
        _ if topics::is_missing(error) => true,
        _ => refusal(error).is_none() && topics::unusable(topic, error).is_none(),
    }
}

/// Whether the record failed only because another one ended the producer.
pub(super) fn is_collateral(error: Code) -> bool {
    matches!(error, Code::Fatal | Code::PurgeQueue | Code::PurgeInflight)
}

fn refusal(error: Code) -> Option<&'static str> {
    Some(match error {
        Code::MessageSizeTooLarge => "as too large; raise the topic's max.message.bytes",
        Code::MessageBatchTooLarge => "as too large; raise the topic's segment.bytes",
        Code::InvalidRecord | Code::InvalidDifferentRecord => "as invalid; see the server log",
        _ => return None,
    })
}
