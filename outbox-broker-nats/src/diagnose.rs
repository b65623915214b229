//! Whether streams exist for the destinations, and keep what they acknowledge.

use std::collections::BTreeSet;

use outbox_core::{BrokerError, Finding};
use serde_json::Value;

use crate::api::Api;
use crate::{Nats, subject};

const DURABILITY: &str = "broker durability";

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
