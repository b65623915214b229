//! JetStream's JSON API, with failures put into words.

use std::fmt;
use std::sync::Arc;

use async_nats::HeaderMap;
use async_nats::jetstream::{self, ErrorCode};
use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::connector::Connector;
use crate::session::{Session, Unanswered};

const LOCAL_API: &str = "$JS.API";

/// The API over one session.
pub(crate) struct Api {
    pub session: Arc<Session>,
    prefix: String,
    replicas: Option<u8>,
}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Unanswered { subject: String, why: Unanswered },
    Refused(Box<jetstream::Error>),
    Unreadable,
}

/// The answer to a publish.
#[derive(Deserialize)]
struct Acknowledgement {
    error: Option<Box<jetstream::Error>>,
    stream: Option<IgnoredAny>,
    #[serde(default)]
    seq: u64,
}

/// The sequence at which a stream has stored the message that `answer` answers.
pub(crate) fn stored_at(answer: &[u8]) -> Result<u64, Failure> {
    match serde_json::from_slice(answer) {
        Ok(Acknowledgement { error: Some(error), .. }) => Err(Failure::Refused(error)),
        // A cluster answers a repeat with sequence 0 while the first copy may still be lost.
        Ok(Acknowledgement { stream: Some(_), seq: seq @ 1.., .. }) => Ok(seq),
        _ => Err(Failure::Unreadable),
    }
}

impl Api {
    pub async fn connect(connector: &Connector) -> Result<Self, BrokerError> {
        let (session, settings) = (connector.session().await?, &connector.settings);
        let prefix =
            settings.domain().map_or(LOCAL_API.into(), |domain| format!("$JS.{domain}.API"));
        Ok(Self { session, prefix, replicas: settings.replicas() })
    }

    pub fn subject(&self, call: &str) -> String {
        format!("{}.{call}", self.prefix)
    }

    /// Where to write a key-value bucket's `subject`. Those cross domains only inside the API.
    pub fn key_subject(&self, subject: &str) -> String {
        if self.prefix == LOCAL_API { subject.to_owned() } else { self.subject(subject) }
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &str, body: Value) -> Result<T, Failure> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.request(self.subject(call), HeaderMap::new(), body).await?;
        match stored_at(&answer) {
            Err(refused @ Failure::Refused(_)) => Err(refused),
            _ => serde_json::from_slice(&answer).map_err(|_| Failure::Unreadable),
        }
    }

    pub async fn request(
        &self,
        subject: String,
        headers: HeaderMap,
        body: String,
    ) -> Result<bytes::Bytes, Failure> {
        let answer = self.session.request(&subject, headers, body.into()).await;
        answer.map_err(|why| Failure::Unanswered { subject, why })
    }

    /// The names of the streams that store `subject`, or some of it if it has wildcards.
    pub async fn streams_for(&self, subject: &str) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        let names: Names = self.call("STREAM.NAMES", json!({ "subject": subject })).await?;
        Ok(names.streams.unwrap_or_default())
    }

    /// Creates a stream on disk that never drops a message to make room. `config` adds to that.
    pub async fn create_stream(&self, name: &str, mut config: Value) -> Result<(), Failure> {
        let clustered = self.session.client.server_info().cluster.is_some();
        config["name"] = name.into();
        config["storage"] = "file".into();
        config["retention"] = "limits".into();
        config["discard"] = "new".into();
        config["num_replicas"] = self.replicas.unwrap_or(if clustered { 3 } else { 1 }).into();
        self.call::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), config).await.map(drop)
    }
}

impl Failure {
    pub fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Refused(error) if error.error_code() == code)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, why) = match self {
            Self::Refused(error) => return write!(f, "JetStream refused: {error}"),
            Self::Unreadable => return f.write_str("the answer was not JetStream's confirmation"),
            Self::Unanswered { subject, why } => (subject, why),
        };
        match why {
            Unanswered::TooLarge => write!(f, "a request is over the NATS server's max_payload"),
            Unanswered::NoResponders => write!(f, "JetStream does not answer on {subject:?}"),
            Unanswered::Denied => {
                write!(f, "this NATS user may not publish to {subject:?}; grant that permission")
            }
            Unanswered::InboxDenied => f.write_str(
                "this NATS user may not subscribe to its inbox; grant _INBOX.> or set inbox_prefix",
            ),
            Unanswered::TimedOut => write!(f, "NATS did not answer on {subject:?} in time"),
            Unanswered::Disconnected => f.write_str("the connection to NATS was lost"),
        }
    }
}

impl From<Failure> for BrokerError {
    fn from(failure: Failure) -> Self {
        let lasting = match &failure {
            Failure::Unanswered { why, .. } => {
                matches!(why, Unanswered::Denied | Unanswered::InboxDenied)
            }
            // These two pass: temporary consumers expire, and a server that is down comes back.
            _ if failure.is(ErrorCode::MAXIMUM_CONSUMERS_LIMIT) => false,
            _ if failure.is(ErrorCode::CLUSTER_NO_PEERS) => false,
            Failure::Refused(error) => {
                error.code() == 400
                    || failure.is(ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT)
                    || failure.is(ErrorCode::JETSTREAM_NOT_ENABLED)
            }
            Failure::Unreadable => false,
        };
        if lasting { Misconfigured(failure.to_string()) } else { Unavailable(failure.to_string()) }
    }
}
