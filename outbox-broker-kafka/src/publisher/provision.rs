//! Creates a topic with as many replicas as the whole cluster allows, whichever servers are up.

use std::collections::HashSet;

use outbox_core::Outcome::{self, Unknown, Unusable};
use rdkafka::admin::{NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use tokio::runtime::Handle;

use crate::admin::{Admin, ResourceConfig};
use crate::settings::Settings;

const SERVER_DEFAULT: i32 = -1;
const MIN_REPLICAS: usize = 3;
const MIN_IN_SYNC: usize = 2;

/// Blocks until the cluster has answered.
pub(super) fn create(topic: &str, settings: &Settings, runtime: Handle) -> Result<(), Outcome> {
    settings.check_can_provision().map_err(|error| Unusable(error.to_string()))?;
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
fn server_defaults(admin: &Admin, topic: &str) -> KafkaResult<ResourceConfig> {
    let metadata = admin.metadata(Some(topic))?;
    let server = metadata.brokers().first().map(|server| ResourceSpecifier::Broker(server.id()));
    Ok(admin.describe(server.as_slice()).unwrap_or_default().pop().unwrap_or_default())
}

/// How many servers the cluster has, counting those that are down but still listed as replicas.
/// Under ZooKeeper the controller places replicas only on live servers, so with this number the
/// creation fails until they are back, and the topic never gets too few.
fn known_servers(cluster: &Metadata) -> usize {
    let partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
    let with_replicas = partitions.flat_map(|partition| partition.replicas()).copied();
    let live = cluster.brokers().iter().map(|server| server.id());
    live.chain(with_replicas).collect::<HashSet<_>>().len()
}
