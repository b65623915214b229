//! JetStream's JSON API, with failures put into words.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use async_nats::HeaderMap;
use async_nats::jetstream::{self, ErrorCode};
use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::connector::Connector;
use crate::session::{Packet, Session, Unanswered};

/// The API over one session.
pub(crate) struct Api {
    pub session: Arc<Session>,
    domain: Option<String>,
    /// About how large its answers are, if that is enough to matter on a slow link.
    answer_bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    Unanswered { subject: String, why: Unanswered },
    Refused(Box<jetstream::Error>),
    Unreadable,
}

/// A stream's answer to a publish.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Acknowledgement<'a> {
    error: Option<Box<jetstream::Error>>,
    #[serde(borrow)]
    pub stream: Cow<'a, str>,
    /// Empty if the stream is in none.
    #[serde(borrow)]
    pub domain: Cow<'a, str>,
    pub seq: u64,
    /// The stream has stored nothing, and `seq` is that of an earlier message with the same id.
    pub duplicate: bool,
    /// The id of the batch that this ends, if any, and how many messages that had.
    #[serde(borrow)]
    pub batch: Cow<'a, str>,
    pub count: usize,
}

impl<'a> Acknowledgement<'a> {
    /// Succeeds only if `answer` names a stream and a sequence in it.
    pub fn read(answer: &'a [u8]) -> Result<Self, Failure> {
        match serde_json::from_slice::<Self>(answer) {
            Ok(Self { error: Some(error), .. }) => Err(Failure::Refused(error)),
            // A cluster answers a repeat with sequence 0 while the first copy may still be lost.
            Ok(stored) if !stored.stream.is_empty() && stored.seq > 0 => Ok(stored),
            _ => Err(Failure::Unreadable),
        }
    }
}

impl Api {
    pub async fn connect(connector: &Connector) -> Result<Self, BrokerError> {
        let domain = connector.settings.domain().map(str::to_owned);
        Ok(Self { session: connector.session().await?, domain, answer_bytes: 0 })
    }

    /// The API of the domain that an acknowledgement came from.
    pub fn in_domain(mut self, domain: Option<&str>) -> Self {
        if domain != self.session.client.server_info().domain.as_deref() {
            self.domain = domain.map(str::to_owned);
        }
        self
    }

    /// Allows each answer the time that `bytes` take on a slow link.
    pub fn expecting(self, bytes: usize) -> Self {
        Self { answer_bytes: bytes, ..self }
    }

    /// Whether JetStream is in another domain than the server, across a leaf node's link.
    pub fn is_remote(&self) -> bool {
        self.domain.is_some() && self.domain != self.session.client.server_info().domain
    }

    pub fn subject(&self, call: &str) -> String {
        match &self.domain {
            Some(domain) => format!("$JS.{domain}.API.{call}"),
            None => format!("$JS.API.{call}"),
        }
    }

    /// Where to write a key-value bucket's `subject`. Those cross domains only inside the API.
    pub fn key_subject(&self, subject: &str) -> String {
        if self.domain.is_some() { self.subject(subject) } else { subject.to_owned() }
    }

    pub async fn call<T: DeserializeOwned>(&self, call: &str, body: Value) -> Result<T, Failure> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = self.request(self.subject(call), HeaderMap::new(), body).await?;
        match Acknowledgement::read(&answer) {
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
        let packet = Packet { headers, body: body.into() };
        let answer = self.session.request(&subject, packet, self.answer_bytes).await;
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

    /// The settings of the stream that stores `subject`, if there is one.
    pub async fn stream_config_for(&self, subject: &str) -> Result<Option<Value>, Failure> {
        #[derive(Deserialize)]
        struct Info {
            config: Value,
        }
        let Some(stream) = self.streams_for(subject).await?.pop() else { return Ok(None) };
        Ok(Some(self.stream_info::<Info>(&stream).await?.config))
    }

    pub async fn stream_info<T: DeserializeOwned>(&self, stream: &str) -> Result<T, Failure> {
        self.call(&format!("STREAM.INFO.{stream}"), Value::Null).await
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
            Self::Refused(error) => {
                write!(f, "JetStream refused: {error}")?;
                return advice(error.error_code()).map_or(Ok(()), |advice| write!(f, "; {advice}"));
            }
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

fn advice(code: ErrorCode) -> Option<&'static str> {
    Some(match code {
        ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM => {
            "raise the stream's max_msg_size, or send a reference"
        }
        ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM => "move data from the headers to the payload",
        ErrorCode::STREAM_STORE_FAILED => "make room in the stream, or raise its limits",
        ErrorCode::STREAM_SEALED => "send to another stream's subject",
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED | ErrorCode::MAXIMUM_STREAMS_LIMIT => {
            "make room in the account, or raise its limits"
        }
        ErrorCode::INSUFFICIENT_RESOURCES | ErrorCode::STORAGE_RESOURCES_EXCEEDED => {
            "make room on the server or in the account, or for a new stream lower the option \
             replicas or max_bytes"
        }
        ErrorCode::STREAM_MAX_BYTES_REQUIRED => "set the option max_bytes",
        ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED => "lower the option max_bytes",
        ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED
        | ErrorCode::CLUSTER_NO_PEERS
        | ErrorCode::NO_LIMITS => {
            "set the option replicas to a number that the servers and the account allow"
        }
        _ => return None,
    })
}

/// Refusals that end by themselves, or when somebody makes room, and so are waited out.
const TEMPORARY: [ErrorCode; 4] = [
    ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
    ErrorCode::MAXIMUM_STREAMS_LIMIT,
    ErrorCode::MAXIMUM_CONSUMERS_LIMIT,
    ErrorCode::CLUSTER_NO_PEERS,
];

impl From<Failure> for BrokerError {
    fn from(failure: Failure) -> Self {
        let is_permanent = match &failure {
            Failure::Unanswered { why, .. } => {
                matches!(why, Unanswered::Denied | Unanswered::InboxDenied)
            }
            Failure::Refused(error) if TEMPORARY.contains(&error.error_code()) => false,
            Failure::Refused(error) => {
                error.code() == 400
                    || failure.is(ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT)
                    || failure.is(ErrorCode::JETSTREAM_NOT_ENABLED)
            }
            Failure::Unreadable => false,
        };
        if is_permanent {
            Misconfigured(failure.to_string())
        } else {
            Unavailable(failure.to_string())
        }
    }
}
