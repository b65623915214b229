//! Whether topics exist, and keep what they acknowledge.

use std::time::Duration;

use outbox_core::BrokerError::{self, Unavailable};
use outbox_core::{Broker, Finding};
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::runtime::Handle;

use crate::Kafka;
use crate::health::{Health, cannot_build};
use crate::threads::unblock;
use crate::wire::check_topic;

const TIMEOUT: Duration = Duration::from_secs(6);
const DURABILITY: &str = "broker durability";

impl Kafka {
    /// Checks that each of `topics` exists, and how it is replicated. It changes nothing.
    pub async fn diagnose(&self, topics: &[String]) -> Result<Vec<Finding>, BrokerError> {
        // The probe explains a refused login, which to the admin client is only a timeout.
        self.probe().await?;
        let (setup, topics, runtime) = (self.0.setup.clone(), topics.to_vec(), Handle::current());
        unblock(move || {
            let config = setup.settings.config(&[])?;
            let admin = config.create_with_context(Health::default()).map_err(cannot_build)?;
            let findings = topics.iter().map(|topic| examine(&admin, topic, &runtime));
            Ok(findings.collect::<Result<Vec<_>, _>>()?.concat())
        })
        .await?
    }
}

fn examine(
    admin: &AdminClient<Health>,
    topic: &str,
    runtime: &Handle,
) -> Result<Vec<Finding>, BrokerError> {
    let unusable = |why: &dyn std::fmt::Display| {
        Ok(vec![Finding::problem(
            "destinations",
            format!("the topic {topic:?} cannot be used ({why}), so its events wait"),
            "create it and grant Write on it, or run the relay with --provision",
        )])
    };
    if check_topic(topic).is_err() {
        return unusable(&Code::InvalidTopic);
    }
    let failed = |error| Unavailable(format!("cannot look up Kafka topic {topic:?}: {error}"));
    let metadata = admin.inner().fetch_metadata(Some(topic), TIMEOUT).map_err(failed)?;
    let [found] = metadata.topics() else { return unusable(&Code::UnknownTopic) };
    if let Some(error) = found.error() {
        return unusable(&Code::from(error));
    }
    let replicas = found.partitions().iter().map(|partition| partition.replicas().len()).min();
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let resource = ResourceSpecifier::Topic(topic);
    let described = admin.describe_configs([&resource], &options);
    let config = runtime.block_on(described).map_err(failed)?.pop().and_then(Result::ok);
    Ok(judge(topic, replicas.unwrap_or_default(), config.as_ref()))
}

fn judge(topic: &str, replicas: usize, config: Option<&ConfigResource>) -> Vec<Finding> {
    let setting = |name| config?.get(name)?.value.as_deref();
    let in_sync = setting("min.insync.replicas").and_then(|value| value.parse::<usize>().ok());
    let seen = |what: &str| format!("the topic {topic:?} {what}");
    let mut findings = vec![match in_sync {
        _ if replicas < 2 => Finding::warning(
            DURABILITY,
            seen("has one replica, so a crash of its server can lose acknowledged events"),
            "give it 3 replicas with kafka-reassign-partitions, and min.insync.replicas=2",
        ),
        None => Finding::warning(
            DURABILITY,
            seen("does not show its settings to this user"),
            "grant DescribeConfigs on it, or check by hand that min.insync.replicas is 2 or more",
        ),
        Some(..2) => Finding::problem(
            DURABILITY,
            seen("has min.insync.replicas=1, so one server alone may acknowledge an event"),
            "set min.insync.replicas=2 on it with kafka-configs",
        ),
        Some(in_sync) => Finding::ok(
            DURABILITY,
            seen(&format!("has {replicas} replicas, and min.insync.replicas={in_sync}")),
        ),
    }];
    if setting("unclean.leader.election.enable") == Some("true") {
        findings.push(Finding::problem(
            DURABILITY,
            seen("lets a replica that lacks acknowledged events become its leader"),
            "set unclean.leader.election.enable=false on it with kafka-configs",
        ));
    }
    if setting("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
        findings.push(Finding::warning(
            DURABILITY,
            seen("is compacted, so a slow consumer sees only an aggregate's last event"),
            "set cleanup.policy=delete on it with kafka-configs, unless events carry full state",
        ));
    }
    findings
}
