//! Looks a topic up, and creates it if provisioning covers it. These calls block.

use std::thread::sleep;
use std::time::{Duration, Instant};

use outbox_core::Outcome::{self, Unknown, Unusable};
use outbox_core::Template;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::runtime::Handle;

use super::Setup;
use super::report::code;
use crate::health::{Health, cannot_build};

const TIMEOUT: Duration = Duration::from_secs(6);
const SERVER_DEFAULT: i32 = -1;
const REPLICAS: usize = 3;

/// Makes `client` learn the topic's partitions. Left alone it would ask at its next scan, up to a
/// second later.
pub(super) fn look_up(
    client: &Client<Health>,
    topic: &str,
    setup: &Setup,
    runtime: &Handle,
) -> Result<(), Outcome> {
    let unknown = |what: &str| Unknown(client.context().explain(what));
    let metadata = client
        .fetch_metadata(Some(topic), TIMEOUT)
        .map_err(|error| unknown(&format!("cannot look up topic {topic} ({})", code(&error))))?;
    let Some(error) = metadata.topics().first().and_then(|topic| topic.error()).map(Code::from)
    else {
        return Ok(());
    };
    if is_missing(error) && setup.provision.as_ref().is_some_and(|names| covers(names, topic)) {
        create(topic, metadata.brokers().len(), setup, runtime)?;
        return await_leaders(client, topic);
    }
    Err(unusable(topic, error)
        .unwrap_or_else(|| unknown(&format!("topic {topic} is not ready ({error})"))))
}

pub(super) fn is_missing(error: Code) -> bool {
    matches!(error, Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition)
}

/// The outcome, if `error` is the topic's fault.
pub(super) fn unusable(topic: &str, error: Code) -> Option<Outcome> {
    let problem = match error {
        _ if is_missing(error) => "does not exist; create it, or turn on provisioning",
        Code::TopicAuthorizationFailed => "is denied to this user; grant Write on it",
        Code::InvalidTopic => "cannot be written by clients; choose another destination",
        Code::NotEnoughReplicas => "has fewer replicas in sync than its min.insync.replicas",
        Code::InvalidTimestamp => "refuses the time of sending; check the relay's clock",
        // Azure Event Hubs throttles with this code.
        Code::PolicyViolation => "is over a quota, or closed by a policy; see the cluster's limits",
        _ => return None,
    };
    Some(Unusable(format!("Kafka topic {topic} {problem}")))
}

fn covers(template: &Template, topic: &str) -> bool {
    topic
        .strip_prefix(template.prefix())
        .is_some_and(|rest| rest.is_empty() || !template.is_fixed())
}

fn create(topic: &str, servers: usize, setup: &Setup, runtime: &Handle) -> Result<(), Outcome> {
    let admin: AdminClient<Health> = setup
        .settings
        .config(&[])
        .and_then(|config| config.create_with_context(Health::default()).map_err(cannot_build))
        .map_err(|error| Unknown(error.to_string()))?;
    let replicas = servers.clamp(1, REPLICAS);
    let new = NewTopic::new(topic, SERVER_DEFAULT, TopicReplication::Fixed(replicas as i32))
        .set("min.insync.replicas", if replicas > 1 { "2" } else { "1" })
        .set("unclean.leader.election.enable", "false");
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let failed = |error| format!("cannot create Kafka topic {topic}: {error}");
    match runtime.block_on(admin.create_topics([&new], &options)).as_deref() {
        Err(error) => Err(Unknown(failed(error.to_string()))),
        Ok([Err((_, error))]) if *error != Code::TopicAlreadyExists => {
            Err(Unusable(failed(format!("{error}; create it by hand"))))
        }
        Ok(_) => Ok(()),
    }
}

/// A new topic is listed a moment before its leaders take records.
fn await_leaders(client: &Client<Health>, topic: &str) -> Result<(), Outcome> {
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
        sleep(Duration::from_millis(20));
    }
    Err(Unusable(format!("Kafka topic {topic} was created, but has no leader yet")))
}
