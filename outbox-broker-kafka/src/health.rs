//! Collects a client's connection errors, and checks with a round trip that the cluster answers.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_broker_common::lock;
use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use rdkafka::ClientContext;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::token::Tokens;

/// Asked about when no real topic is at hand. It need not exist, and is never created. Asking for
/// no topic would list the whole cluster.
pub(crate) const PROBE_TOPIC: &str = "outbox.probe";

/// How long each try of a round trip waits. A request cannot be interrupted, so short ones come
/// first: a refused login is then reported soon, and a silent server does not use up all the time.
const WAITS_MS: [u64; 5] = [200, 400, 800, 1600, 3000];

/// "All servers are down" is believed only from this try on, because librdkafka also reports it
/// when just the first of a name's addresses has failed.
const BELIEVE_DOWN_FROM: usize = 2;

/// The errors that a client has reported since its last good round trip, and the tokens that it
/// logs in with.
pub(crate) struct Health {
    errors: Mutex<Errors>,
    tokens: Option<Arc<Tokens>>,
}

#[derive(Default)]
struct Errors {
    latest: Option<String>,
    refusal: Option<String>,
    all_down: bool,
    hung_up: bool,
}

impl Health {
    pub(crate) fn new(tokens: Option<Arc<Tokens>>) -> Self {
        Self { errors: Mutex::default(), tokens }
    }

    /// Blocks until a server answers, for six seconds at most.
    pub(crate) fn round_trip<C: ClientContext>(
        &self,
        client: &Client<C>,
        topic: &str,
    ) -> Result<(), BrokerError> {
        for (attempt, wait) in WAITS_MS.into_iter().enumerate() {
            match client.fatal_error() {
                Some((Code::ClusterAuthorizationFailed, why)) => return Err(denied(&why)),
                Some((_, why)) => return Err(Unavailable(format!("Kafka client failed: {why}"))),
                None => {}
            }
            let answered = client.fetch_metadata(Some(topic), Duration::from_millis(wait)).is_ok();
            let mut errors = lock(&self.errors);
            if answered {
                *errors = Errors::default();
                return Ok(());
            }
            if let Some(why) = &errors.refusal {
                return Err(Misconfigured(format!(
                    "cannot log in to Kafka: {why}; check the sasl.* and ssl.* options"
                )));
            }
            if errors.all_down && attempt >= BELIEVE_DOWN_FROM {
                break;
            }
        }
        Err(Unavailable(self.explain("Kafka does not answer")))
    }

    /// `what`, followed by the client's latest error if there is one.
    pub(crate) fn explain(&self, what: &str) -> String {
        match &lock(&self.errors).latest {
            // A TLS listener closes the connection at a plaintext client's first request, with no
            // error.
            Some(why) if why.contains("Disconnected") && why.contains("APIVERSION_QUERY") => {
                format!("{what}: {why}; if it is up, check security.protocol")
            }
            Some(why) => format!("{what}: {why}"),
            None => what.into(),
        }
    }

    /// Whether a login or a certificate has been turned down.
    pub(crate) fn was_refused(&self) -> bool {
        lock(&self.errors).refusal.is_some()
    }

    /// Whether a connection that was in use has been lost since the last call.
    pub(crate) fn take_hang_up(&self) -> bool {
        std::mem::take(&mut lock(&self.errors).hung_up)
    }

    fn record(&self, code: Option<Code>, reason: &str) {
        let mut errors = lock(&self.errors);
        let reason = reason.replace(char::is_control, " ");
        if is_refusal(code, &reason) {
            errors.refusal = Some(reason.clone());
        }
        errors.hung_up |= reason.contains("in state UP");
        errors.latest = Some(reason);
    }
}

pub(crate) fn denied(why: &str) -> BrokerError {
    Misconfigured(format!("Kafka denies access: {why}; grant it in the cluster's ACLs"))
}

/// Whether a login or a certificate was turned down. The code alone does not tell: a connection
/// lost during a handshake has the handshake's code, and TLS 1.3 turns a client down after it.
fn is_refusal(code: Option<Code>, reason: &str) -> bool {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reason.contains(phrase));
    match code {
        Some(Code::Authentication | Code::SSL) => {
            !says(&["Local: ", "Disconnected", "unexpected eof", "reset by peer", "Broken pipe"])
        }
        _ => says(&["alert bad certificate", "alert certificate", "alert unknown ca"]),
    }
}

impl ClientContext for Health {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.tokens.as_ref().ok_or("there is no sasl.oauthbearer.token")?.current())
    }

    fn log(&self, level: Level, facility: &str, message: &str) {
        match (facility, level) {
            // A plain disconnect is logged, but not reported as an error.
            ("FAIL", Level::Debug) => {}
            ("FAIL", _) => self.record(None, message),
            // One set of options serves producers and consumers, and each warns of the other's.
            ("CONFWARN", _) | (_, Level::Notice | Level::Info | Level::Debug) => {}
            _ => return tracing::warn!(facility, "{message}"),
        }
        tracing::debug!(facility, "{message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => lock(&self.errors).all_down = true,
            code => self.record(code, reason),
        }
    }
}

/// Why librdkafka would not build a client: a file it cannot load, or options that conflict.
pub(crate) fn cannot_build(error: KafkaError) -> BrokerError {
    let why = match error {
        KafkaError::ClientCreation(why) | KafkaError::ClientConfig(_, why, ..) => why,
        other => other.to_string(),
    };
    Misconfigured(format!("the Kafka options cannot be used: {}", why.replace('\n', " ")))
}
