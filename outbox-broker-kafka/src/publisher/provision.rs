//! Creates a topic with as many replicas as the whole cluster allows, whichever servers are up.

use std::collections::HashSet;

use outbox_core::Outcome::{self, Unknown, Unusable};
use outbox_core::Template;
use rdkafka::admin::{NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use tokio::runtime::Handle;

use crate::admin::{Admin, Described};
use crate::settings::Settings;

const SERVER_DEFAULT: i32 = -1;
const MIN_REPLICAS: usize = 3;
const MIN_IN_SYNC: usize = 2;

pub(super) fn covers(template: &Template, topic: &str) -> bool {
    topic
        .strip_prefix(template.prefix())
        .is_some_and(|rest| rest.is_empty() || !template.is_fixed())
}

/// Blocks until the cluster has answered.
pub(super) fn create(topic: &str, settings: &Settings, runtime: Handle) -> Result<(), Outcome> {
    let admin = Admin::new(settings, runtime).map_err(|error| Unknown(error.to_string()))?;
    let advice = match create_replicated(&admin, topic) {
        Ok(None) => return Ok(()),
        Ok(Some(error @ Code::InvalidReplicationFactor)) => {
            format!("{error}; start the servers that are down, or create it by hand")
        }
        Ok(Some(error)) => format!("{error}; create it by hand"),
        Err(error) => error.to_string(),
    };
    Err(Unusable(format!("cannot create Kafka topic {topic}: {advice}")))
}

fn create_replicated(admin: &Admin, topic: &str) -> KafkaResult<Option<Code>> {
    let defaults = server_defaults(admin, topic)?;
    let at_least = |name, least| defaults.count(name).unwrap_or(least).max(least);
    let usual = at_least("default.replication.factor", MIN_REPLICAS);
    let create = |replicas: usize| {
        let in_sync = at_least("min.insync.replicas", MIN_IN_SYNC).min(replicas).to_string();
        let new = NewTopic::new(topic, SERVER_DEFAULT, TopicReplication::Fixed(replicas as i32))
            .set("min.insync.replicas", &in_sync)
            .set("unclean.leader.election.enable", "false");
        admin.create(&new)
    };
    // Metadata lists only live servers, but the controller also places replicas on the others.
    match create(usual)? {
        Some(Code::InvalidReplicationFactor) => {
            create(known_servers(&admin.metadata(None)?).clamp(1, usual))
        }
        refusal => Ok(refusal),
    }
}

/// Empty unless this user may describe the cluster's settings, which few may.
fn server_defaults(admin: &Admin, topic: &str) -> KafkaResult<Described> {
    let metadata = admin.metadata(Some(topic))?;
    let server = metadata.brokers().first().map(|server| ResourceSpecifier::Broker(server.id()));
    Ok(admin.describe(server.as_slice()).unwrap_or_default().pop().unwrap_or_default())
}

/// Under ZooKeeper the controller counts only live servers. Those that are down still show as
/// replicas, and the topic waits for them.
fn known_servers(cluster: &Metadata) -> usize {
    let partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
    let holders = partitions.flat_map(|partition| partition.replicas()).copied();
    let live = cluster.brokers().iter().map(|server| server.id());
    live.chain(holders).collect::<HashSet<_>>().len()
}
