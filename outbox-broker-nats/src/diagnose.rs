//! Whether streams exist for the destinations, and keep what they acknowledge.

use std::collections::BTreeSet;
use std::time::Duration;

use outbox_broker_common::DURABILITY;
use outbox_core::{BrokerError, Finding};
use serde_json::Value;

use crate::api::{Api, Failure};
use crate::connector::Connector;
use crate::session::Unanswered;
use crate::subject;
use crate::subscriber::BUCKET_STREAM;

pub(crate) async fn diagnose(
    connector: &Connector,
    subjects: &[String],
) -> Result<Vec<Finding>, BrokerError> {
    let api = Api::connect(connector).await?;
    let mut findings = Vec::new();
    let mut streams = BTreeSet::new();
    for subject in subjects {
        if let Err(problem) = subject::check(subject) {
            findings.push(Finding::problem(
                "destinations",
                format!("the subject {subject:?} {problem}"),
                "change --destination, or the events that lead to this subject",
            ));
            continue;
        }
        let found = api.streams_for(subject).await?;
        if found.is_empty() {
            findings.push(Finding::problem(
                "destinations",
                format!("no stream stores the subject {subject:?}, so its events wait"),
                "create a stream for it, or run the relay with --provision",
            ));
        }
        streams.extend(found);
    }
    for stream in streams {
        let info: Value = api.stream_info(&stream).await?;
        findings.extend(check_stream(&api, &stream, &info["config"]));
    }
    // A relay's user need not have the right to see either of these.
    if let Ok(account) = api.call("INFO", Value::Null).await {
        findings.extend(check_account(&account));
    }
    if let Ok(bucket) = api.stream_info::<Value>(BUCKET_STREAM).await {
        findings.extend(check_bucket(&bucket["config"]));
    }
    Ok(findings)
}

pub(crate) async fn retention(
    connector: &Connector,
    destination: &str,
) -> Result<Option<Duration>, BrokerError> {
    if subject::check(destination).is_err() {
        return Ok(None);
    }
    let api = Api::connect(connector).await?;
    let config = api.stream_config_for(destination).await;
    match config.map(|config| config?["max_age"].as_u64()) {
        Ok(Some(0)) => Ok(Some(Duration::MAX)),
        Ok(max_age) => Ok(max_age.map(Duration::from_nanos)),
        Err(Failure::Unanswered { why: Unanswered::Denied, .. }) => Ok(None),
        Err(failure) => Err(failure.into()),
    }
}

fn check_account(account: &Value) -> Option<Finding> {
    let tiers = account["tiers"].as_object().into_iter().flat_map(|tiers| tiers.values());
    [account].into_iter().chain(tiers).find_map(|tier| {
        let used = tier["storage"].as_u64()?;
        let limit = tier["limits"]["max_storage"].as_u64()?;
        (limit > 0 && used >= limit - limit / 10).then(|| {
            Finding::warning(
                DURABILITY,
                format!(
                    "the account uses {used} of its {limit} bytes; once it is full, events and \
                     consumers wait"
                ),
                "give its streams a max_age, or raise its limit",
            )
        })
    })
}

fn check_bucket(config: &Value) -> Option<Finding> {
    (config["storage"] == "memory" || config["max_age"].as_u64() > Some(0)).then(|| {
        Finding::warning(
            DURABILITY,
            "the bucket outbox_groups is in memory or has a TTL, so a group can lose its position \
             and read everything again",
            "keep that bucket on disk, with no TTL",
        )
    })
}

fn check_stream(api: &Api, stream: &str, config: &Value) -> Vec<Finding> {
    let client = &api.session.client;
    let seen = |what: &str| format!("the stream {stream} {what}");
    let problem = |what: &str, fix: &str| Finding::problem(DURABILITY, seen(what), fix);
    let warning = |what: &str, fix: &str| Finding::warning(DURABILITY, seen(what), fix);
    let limits = |name: &str| config[name].as_i64() > Some(0);
    let replicas = config["num_replicas"].as_u64().unwrap_or(1);
    let mut findings = Vec::new();
    if config["storage"] == "memory" {
        findings.push(problem(
            "is kept in memory, so a restart loses its events",
            "back it up, and create it again with file storage",
        ));
    }
    if config["no_ack"] == true {
        findings.push(problem("acknowledges nothing, so its events wait", "turn no_ack off"));
    }
    if config["sealed"] == true {
        findings.push(problem("is sealed, so its events wait", "send them to another stream"));
    }
    if config["persist_mode"] == "async" {
        findings.push(problem(
            "acknowledges events before it has written them",
            "back it up, and create it again with the default persist_mode",
        ));
    }
    if config["retention"] == "interest" {
        findings.push(warning(
            "acknowledges and drops an event that no consumer wants yet",
            "use a stream with limits retention, or create every consumer first",
        ));
    }
    if replicas < 3 {
        findings.push(warning(
            &format!(
                "has num_replicas={replicas}, so losing one server can lose acknowledged events \
                 or stop the stream"
            ),
            "run a cluster and give the stream 3 replicas; on a lone server, set `sync_interval: always`",
        ));
    }
    if (limits("max_msgs") || limits("max_bytes")) && config["discard"] != "new" {
        findings.push(warning(
            "drops its oldest events when full, read or not",
            "set its discard policy to `new`, so that events wait in the outbox instead",
        ));
    }
    if limits("max_bytes") && config["discard"] == "new" && !client.is_server_compatible(2, 10, 5) {
        findings.push(warning(
            "has max_bytes, for which this NATS can drop its oldest event in spite of `discard: new`",
            "upgrade NATS, or set a max_msgs that the stream reaches first",
        ));
    }
    // Base64 adds a third, and the rest of the answer takes some room too.
    let fits_link = client.max_payload() as u64 * 7 / 10;
    if api.is_remote() && config["max_msg_size"].as_u64().is_none_or(|size| size > fits_link) {
        findings.push(warning(
            "is behind a leaf node's link, and takes messages too large for a subscriber on this \
             side to resume at",
            &format!(
                "set its max_msg_size to {fits_link}, or subscribe in the stream's own domain"
            ),
        ));
    }
    if limits("max_msgs_per_subject") && config["discard_new_per_subject"] != true {
        findings.push(warning(
            "keeps only the latest events of each subject, read or not",
            "remove max_msgs_per_subject, or set discard_new_per_subject",
        ));
    }
    if findings.is_empty() {
        findings
            .push(Finding::ok(DURABILITY, seen(&format!("is on disk, with {replicas} replicas"))));
    }
    findings
}
