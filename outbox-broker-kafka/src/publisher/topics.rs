//! Looks topics up, and tells which errors are a topic's fault. The lookups block.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use outbox_core::Outcome::{self, Unknown, Unusable};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::metadata::Metadata;
use rdkafka::producer::Producer;

use super::context::Client;
use super::report::code;

const TIMEOUT: Duration = Duration::from_secs(6);

/// How long a server may lag behind the others in knowing of added partitions.
const PROPAGATION: Duration = Duration::from_secs(2);

const PAUSE: Duration = Duration::from_millis(20);

/// Whether the topic exists. It also makes `client` learn the partitions: left alone it would ask
/// at its next scan, up to a second later.
pub(super) fn look_up(client: &Client, topic: &str) -> Result<bool, Outcome> {
    let partitions = &client.context().shared.partitions;
    let started = Instant::now();
    loop {
        let metadata = fetch(client, Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(false) };
        match found.error().map(Code::from) {
            Some(error) if is_missing(error) => return Ok(false),
            Some(error) => {
                let not_ready = || Unusable(format!("Kafka topic {topic} is not ready ({error})"));
                return Err(unusable(topic, error).unwrap_or_else(not_ready));
            }
            None if found.partitions().len() >= partitions.count(topic) as usize => {
                return Ok(true);
            }
            None if started.elapsed() < PROPAGATION => sleep(PAUSE),
            // Partitions are never removed, so this is a new topic of the same name.
            None => partitions.forget(topic),
        }
    }
}

/// The names of all the topics that this user may see.
pub(super) fn list(client: &Client) -> Result<HashSet<String>, Outcome> {
    Ok(fetch(client, None)?.topics().iter().map(|topic| topic.name().into()).collect())
}

fn fetch(client: &Client, topic: Option<&str>) -> Result<Metadata, Outcome> {
    client.client().fetch_metadata(topic, TIMEOUT).map_err(|error| {
        let what = format!("cannot look up topic {} ({})", topic.unwrap_or("names"), code(&error));
        Unknown(client.context().health.explain(&what))
    })
}

/// Waits until every partition has a leader that answers. A new topic is listed a moment earlier.
pub(super) fn await_leaders(client: &Client, topic: &str) -> Result<(), Outcome> {
    let client = client.client();
    let deadline = Instant::now() + TIMEOUT;
    let left = || deadline.saturating_duration_since(Instant::now());
    while !left().is_zero() {
        if let Ok(metadata) = client.fetch_metadata(Some(topic), left())
            && let [found] = metadata.topics()
            && !found.partitions().is_empty()
            && found
                .partitions()
                .iter()
                .all(|p| client.fetch_watermarks(topic, p.id(), left()).is_ok())
        {
            return Ok(());
        }
        sleep(PAUSE);
    }
    Err(Unusable(format!("Kafka topic {topic} was created, but has no leader yet")))
}

pub(super) fn is_missing(error: Code) -> bool {
    matches!(error, Code::UnknownTopic | Code::UnknownTopicOrPartition)
}

pub(super) fn missing(topic: &str) -> Outcome {
    Unusable(format!("Kafka topic {topic} does not exist; create it, or turn on provisioning"))
}

pub(super) fn unlisted(topic: &str) -> Outcome {
    Unusable(format!(
        "Kafka topic {topic} does not exist, or is hidden from this user; create it, or grant Write on it"
    ))
}

/// The outcome, if `error` is the topic's fault.
pub(super) fn unusable(topic: &str, error: Code) -> Option<Outcome> {
    let problem = match error {
        _ if is_missing(error) => return Some(missing(topic)),
        Code::TopicAuthorizationFailed => "is denied to this user; grant Write on it",
        Code::InvalidTopic => "cannot be written by clients; choose another destination",
        Code::NotEnoughReplicas => "has fewer replicas in sync than its min.insync.replicas",
        Code::InvalidTimestamp => "refuses the time of sending; check the relay's clock",
        Code::UnsupportedCompressionType => "refuses the compression; change compression.type",
        Code::UnsupportedForMessageFormat => {
            "refuses the format; check its message.format.version, and the option compression.type"
        }
        // Azure Event Hubs throttles with this code.
        Code::PolicyViolation => "is over a quota, or closed by a policy; see the cluster's limits",
        _ => return None,
    };
    Some(Unusable(format!("Kafka topic {topic} {problem}")))
}
