//! Whether streams exist for the destinations, and keep what they acknowledge.

use std::collections::BTreeSet;

use outbox_core::{BrokerError, Finding};
use serde_json::Value;

use crate::api::Api;
use crate::{Nats, subject};

impl Nats {
    /// Checks that a stream stores each of `subjects`, and how durably. It changes nothing.
    pub async fn diagnose(&self, subjects: &[String]) -> Result<Vec<Finding>, BrokerError> {
        let api = Api::connect(&self.connector).await?;
        let (mut findings, mut streams) = (Vec::new(), BTreeSet::new());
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
            let info: Value = api.call(&format!("STREAM.INFO.{stream}"), Value::Null).await?;
            findings.extend(judge(&stream, &info["config"]));
        }
        Ok(findings)
    }
}

fn judge(stream: &str, config: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    if config["storage"] == "memory" {
        findings.push(Finding::problem(
            "broker durability",
            format!("the stream {stream} is kept in memory, so a restart loses its events"),
            "back it up, and create it again with file storage",
        ));
    }
    let replicas = config["num_replicas"].as_u64().unwrap_or(1);
    if replicas < 3 {
        findings.push(Finding::warning(
            "broker durability",
            format!(
                "the stream {stream} has num_replicas={replicas}, so losing one server can lose \
                 acknowledged events or stop the stream"
            ),
            "run a cluster and give the stream 3 replicas; on a lone server, set `sync_interval: always`",
        ));
    }
    let limited = ["max_msgs", "max_bytes"].iter().any(|limit| config[limit].as_i64() > Some(0));
    if limited && config["discard"] != "new" {
        findings.push(Finding::warning(
            "broker durability",
            format!("the stream {stream} drops its oldest events when full, read or not"),
            "set its discard policy to `new`, so that events wait in the outbox instead",
        ));
    }
    if findings.is_empty() {
        let seen = format!("the stream {stream} is on disk, with {replicas} replicas");
        findings.push(Finding::ok("broker durability", seen));
    }
    findings
}
