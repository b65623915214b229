//! Whether topics exist, and how well and how long they keep what they acknowledge.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use outbox_broker_common::DURABILITY;
use outbox_core::BrokerError::{self, Unavailable};
use outbox_core::Finding;
use rdkafka::admin::ResourceSpecifier;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::MetadataTopic;
use tokio::runtime::Handle;

use crate::admin::{Admin, ResourceConfig};
use crate::publisher::Publisher;
use crate::threads::run_on_thread;
use crate::wire::check_topic;

const NAME_CHECK: &str = "ssl.endpoint.identification.algorithm";

pub(crate) async fn diagnose(
    publisher: &Publisher,
    topics: &[String],
) -> Result<Vec<Finding>, BrokerError> {
    let topics = BTreeSet::from_iter(topics.iter().cloned());
    let mut findings = with_admin(publisher, move |admin| check_topics(admin, &topics)).await?;
    let setup = publisher.setup.clone();
    let config = run_on_thread(move || setup.settings.config(&[])).await??;
    if config.get(NAME_CHECK).is_some_and(|check| check.eq_ignore_ascii_case("none")) {
        findings.push(Finding::warning(
            "broker",
            "the server's name is not verified, so any holder of a trusted certificate can pose as it",
            format!("leave out the option {NAME_CHECK}"),
        ));
    }
    Ok(findings)
}

pub(crate) async fn retention(
    publisher: &Publisher,
    topic: &str,
) -> Result<Option<Duration>, BrokerError> {
    if check_topic(topic).is_err() {
        return Ok(None);
    }
    let topic = topic.to_owned();
    let describe = move |admin: &Admin| admin.describe(&[ResourceSpecifier::Topic(&topic)]);
    Ok(with_admin(publisher, describe).await?.first().and_then(configured_retention))
}

async fn with_admin<T: Send + 'static>(
    publisher: &Publisher,
    request: impl FnOnce(&Admin) -> KafkaResult<T> + Send + 'static,
) -> Result<T, BrokerError> {
    // The probe explains a refused login, which to the admin client is only a timeout.
    publisher.probe().await?;
    let setup = publisher.setup.clone();
    let runtime = Handle::current();
    run_on_thread(move || {
        request(&Admin::new(&setup.settings, runtime)?)
            .map_err(|error| Unavailable(format!("cannot look up Kafka's topics: {error}")))
    })
    .await?
}

fn configured_retention(topic: &ResourceConfig) -> Option<Duration> {
    if topic.get("cleanup.policy").is_some_and(|policy| !policy.contains("delete")) {
        return Some(Duration::MAX);
    }
    let milliseconds: i64 = topic.get("retention.ms")?.parse().ok()?;
    Some(u64::try_from(milliseconds).map_or(Duration::MAX, Duration::from_millis))
}

/// Two requests, however many topics there are.
fn check_topics(admin: &Admin, topics: &BTreeSet<String>) -> KafkaResult<Vec<Finding>> {
    let metadata = admin.metadata(None)?;
    let listed: HashMap<_, _> =
        metadata.topics().iter().map(|found| (found.name(), found)).collect();
    let mut findings = Vec::new();
    let mut usable = Vec::new();
    for topic in topics {
        let why = match listed.get(topic.as_str()).map(|found| (found, found.error())) {
            Some((found, None)) => {
                usable.push(*found);
                continue;
            }
            Some((_, Some(error))) => Code::from(error).to_string(),
            None if check_topic(topic).is_err() => Code::InvalidTopic.to_string(),
            None => "it is missing, or hidden from this user".into(),
        };
        findings.push(Finding::problem(
            "destinations",
            format!("the topic {topic:?} cannot be used ({why}), so its events wait"),
            "create it and grant Write on it, or run the relay with --provision",
        ));
    }
    let resources =
        Vec::from_iter(usable.iter().map(|found| ResourceSpecifier::Topic(found.name())));
    for (topic, config) in usable.iter().zip(admin.describe(&resources)?) {
        findings.extend(check_durability(topic, &config));
    }
    Ok(findings)
}

fn check_durability(topic: &MetadataTopic, config: &ResourceConfig) -> Vec<Finding> {
    let replicas = topic.partitions().iter().map(|partition| partition.replicas().len());
    let replicas = replicas.min().unwrap_or_default();
    let seen = |what: &str| format!("the topic {:?} {what}", topic.name());
    let mut findings = vec![match config.count("min.insync.replicas") {
        _ if replicas < 2 => Finding::warning(
            DURABILITY,
            seen("has one replica, so a crash of its server can lose acknowledged events"),
            "give it 3 replicas with kafka-reassign-partitions, and min.insync.replicas=2",
        ),
        None => Finding::warning(
            DURABILITY,
            seen("does not show its settings to this user"),
            "grant DescribeConfigs on it and log in without a token, or check by hand that \
             min.insync.replicas is 2 or more",
        ),
        Some(..2) => Finding::problem(
            DURABILITY,
            seen("has min.insync.replicas=1, so one server alone may acknowledge an event"),
            "set min.insync.replicas=2 on it with kafka-configs",
        ),
        Some(in_sync) if in_sync >= replicas => Finding::warning(
            DURABILITY,
            seen(&format!(
                "has {replicas} replicas and min.insync.replicas={in_sync}, so its events wait whenever one server is down"
            )),
            format!("give it {} replicas with kafka-reassign-partitions", in_sync + 1),
        ),
        Some(in_sync) => Finding::ok(
            DURABILITY,
            seen(&format!("has {replicas} replicas, and min.insync.replicas={in_sync}")),
        ),
    }];
    if config.get("unclean.leader.election.enable") == Some("true") {
        findings.push(Finding::problem(
            DURABILITY,
            seen("lets a replica that lacks acknowledged events become its leader"),
            "set unclean.leader.election.enable=false on it with kafka-configs",
        ));
    }
    if config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
        findings.push(Finding::warning(
            DURABILITY,
            seen("is compacted, so a slow consumer sees only an aggregate's last event"),
            "set cleanup.policy=delete on it with kafka-configs, unless events carry full state",
        ));
    }
    findings
}
