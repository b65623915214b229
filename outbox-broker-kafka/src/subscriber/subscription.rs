//! What a member reads, and its client's options. A default that would clash with one of the user's
//! options is adjusted to fit.

use outbox_core::BrokerError::{self, Misconfigured};
use rdkafka::ClientConfig;

use crate::settings::{Settings, number, set_default};

const DEFAULTS: &[(&str, &str)] = &[
    ("auto.commit.interval.ms", "500"),
    ("check.crcs", "true"),
    ("queued.min.messages", "10000"),
    ("queued.max.messages.kbytes", "8192"),
    // The default leaves a small prefetch queue empty for a second each time it has been full.
    ("fetch.queue.backoff.ms", "10"),
    // Finds a topic that is created later, and new partitions.
    ("topic.metadata.refresh.interval.ms", "5000"),
];

const HEARTBEAT: &str = "heartbeat.interval.ms";
const SESSION: &str = "session.timeout.ms";
const MAX_POLL: &str = "max.poll.interval.ms";

const HEARTBEAT_MS: u64 = 1_000;
const SESSION_MS: u64 = 10_000;
const HEARTBEATS_IN_A_SESSION: u64 = 3;

/// Only the member's thread polls. The value also bounds how long a join waits on a silent socket.
const MAX_POLL_MS: u64 = 20_000;

#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) settings: Settings,
    pub(super) group: String,
    /// Never empty.
    pub(super) topics: Vec<String>,
}

impl Subscription {
    pub(super) fn config(&self) -> Result<ClientConfig, BrokerError> {
        let mut config = self.settings.config(DEFAULTS)?;
        // Under `group.protocol=consumer` the session is the server's to set.
        if config.get("group.protocol").is_none_or(|name| name.eq_ignore_ascii_case("classic")) {
            set_session(&mut config)?;
        }
        let session = number(&config, SESSION).unwrap_or_default();
        set_default(&mut config, MAX_POLL, MAX_POLL_MS.max(session));
        // The member learns from this log that a topic was recreated.
        let debug = config.get("debug").map_or("metadata".into(), |own| format!("{own},metadata"));
        config.set("debug", debug).set("group.id", &self.group);
        Ok(config)
    }
}

fn set_session(config: &mut ClientConfig) -> Result<(), BrokerError> {
    let heartbeat = number(config, HEARTBEAT);
    let shortest = heartbeat.unwrap_or_default() * HEARTBEATS_IN_A_SESSION;
    let longest = number(config, MAX_POLL).unwrap_or(u64::MAX);
    let session = number(config, SESSION).unwrap_or(SESSION_MS.max(shortest).min(longest));
    if heartbeat.is_some_and(|heartbeat| heartbeat >= session) {
        return Err(Misconfigured(format!(
            "the Kafka option {HEARTBEAT:?} must be less than {SESSION} and {MAX_POLL}"
        )));
    }
    set_default(config, SESSION, session);
    set_default(config, HEARTBEAT, (session / HEARTBEATS_IN_A_SESSION).clamp(1, HEARTBEAT_MS));
    Ok(())
}
