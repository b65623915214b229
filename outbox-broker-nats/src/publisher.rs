//! Publishing, and what each answer means for the relay.

use std::sync::Arc;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::ErrorCode;
use bytes::Bytes;
use outbox_core::{BrokerError, Outcome, Outgoing};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::api::{Acknowledgement, Api, Failure};
use crate::batch::Batch;
use crate::batch_limits::BatchLimits;
use crate::connector::Connector;
use crate::missing::MissingStreams;
use crate::provision::StreamPlan;
use crate::recent::RecentAnswers;
use crate::session::{Answer, Packet, Unanswered};
use crate::settings::Settings;
use crate::stored::StoredMessage;
use crate::{subject, wire};

/// How long to ask for the cause of a timeout. Together they must end within ten seconds.
const EXPLAIN_TIMEOUT: Duration = Duration::from_millis(4_250);

/// Leaves room for headers in a file store's largest record, 32 MiB. NATS 2.9 acknowledges a larger
/// one and then cannot read it.
pub(crate) const MAX_BODY_BYTES: usize = 31 << 20;

/// A result of sending that needs more requests to the server before it is an [`Outcome`].
pub(crate) enum Inconclusive {
    NoStream,
    /// A plain subscriber to the subject also hides a missing stream, behind a timeout.
    TimedOut,
    /// Something answered, but named no stored message.
    Unconfirmed,
    /// The stream has seen the message's id before, and has not stored it this time.
    Duplicate(FirstCopy),
    /// It is over the limit that the server announced when we connected.
    TooLarge {
        max_payload: usize,
    },
}

/// Where a stream says that it has stored a message with the same id.
pub(crate) struct FirstCopy {
    domain: Option<String>,
    stream: String,
    sequence: u64,
}

/// Makes a message's headers, or says why NATS cannot carry it.
type Headers = fn(&Outgoing) -> Result<HeaderMap, String>;

pub(crate) struct Publisher {
    pub connector: Connector,
    /// The streams to create when a message finds none.
    pub plans: Vec<StreamPlan>,
    pub missing: MissingStreams,
    pub batch_limits: BatchLimits,
    /// A permit for each batch that may be under way.
    pub batch_slots: Arc<Semaphore>,
    created: RecentAnswers<Result<(), BrokerError>>,
    limit_checked: RecentAnswers<()>,
}

impl Publisher {
    pub fn new(settings: Settings, plans: Vec<StreamPlan>) -> Self {
        Self {
            connector: Connector::new(settings),
            plans,
            missing: MissingStreams::default(),
            batch_limits: BatchLimits::default(),
            batch_slots: Arc::new(Semaphore::new(Batch::MAX_UNDER_WAY)),
            created: RecentAnswers::default(),
            limit_checked: RecentAnswers::default(),
        }
    }

    pub async fn publish(&self, message: &Outgoing) -> Outcome {
        match self.send(message, wire::headers).await {
            Ok(outcome) => outcome,
            // Boxed, to keep the future of every other publish small.
            Err(result) => Box::pin(self.conclude(message, result)).await,
        }
    }

    pub async fn conclude(&self, message: &Outgoing, result: Inconclusive) -> Outcome {
        self.resolve(message, result).await.unwrap_or_else(|result| result.outcome(message))
    }

    pub async fn probe(&self) -> Result<(), BrokerError> {
        let api = Api::connect(&self.connector).await?;
        match api.call::<IgnoredAny>("INFO", Value::Null).await {
            // A user who may do nothing but publish has still had its round trip.
            Ok(_) | Err(Failure::Unanswered { why: Unanswered::Denied, .. }) => Ok(()),
            // Another domain may only be cut off for the moment.
            Err(Failure::Unanswered { why: Unanswered::NoResponders, .. })
                if !api.session.client.server_info().jetstream && !api.is_remote() =>
            {
                Err(BrokerError::Misconfigured(format!(
                    "{} has no JetStream; start it with -js, or set the option domain",
                    self.connector.settings
                )))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn send(&self, message: &Outgoing, headers: Headers) -> Result<Outcome, Inconclusive> {
        let session = match self.connector.session().await {
            Ok(session) => session,
            Err(error) => return Ok(Outcome::Unknown(error.to_string())),
        };
        let headers = match headers(message) {
            Ok(headers) => headers,
            Err(why) => return Ok(Outcome::Rejected { permanent: true, why }),
        };
        let size = message.body().len();
        if size > MAX_BODY_BYTES {
            let why = format!("the body takes {size} bytes, over NATS's 31 MiB; send a reference");
            return Ok(Outcome::Rejected { permanent: true, why });
        }
        let max_payload = session.client.max_payload();
        // An oversized body is not worth copying.
        if size > max_payload {
            return Err(Inconclusive::TooLarge { max_payload });
        }
        let subject = &message.destination;
        let packet = Packet { headers, body: Bytes::copy_from_slice(message.body()) };
        let answer = tokio::select! {
            biased;
            answer = session.request(subject, packet, 0) => answer,
            () = self.missing.detect_early(&self.connector, subject) => {
                return Err(Inconclusive::NoStream);
            }
        };
        match answer {
            Err(Unanswered::TooLarge) => Err(Inconclusive::TooLarge { max_payload }),
            answer => self.interpret(message, answer),
        }
    }

    /// What the answer to a message that was sent means.
    pub fn interpret(&self, message: &Outgoing, answer: Answer) -> Result<Outcome, Inconclusive> {
        match answer {
            Ok(answer) => self.read_acknowledgement(&answer),
            Err(Unanswered::NoResponders) => Err(Inconclusive::NoStream),
            Err(Unanswered::TimedOut) => Err(Inconclusive::TimedOut),
            Err(why) => Ok(unanswered(message, why)),
        }
    }

    pub fn read_acknowledgement(&self, answer: &[u8]) -> Result<Outcome, Inconclusive> {
        let stored = match Acknowledgement::read(answer) {
            Ok(stored) => stored,
            Err(Failure::Refused(error)) => return Ok(classify_refusal(error)),
            Err(_) => return Err(Inconclusive::Unconfirmed),
        };
        match self.connector.settings.domain() {
            // Subjects cross domains, so a stream on a leaf node can answer for one on the hub.
            Some(domain) if stored.domain != domain => Ok(Outcome::Unusable(format!(
                "the stream {:?} answered, which is not in the domain {domain:?}; take the \
                     subject out of that stream, or change the option domain",
                stored.stream
            ))),
            _ if stored.duplicate => Err(Inconclusive::Duplicate(FirstCopy {
                domain: Some(stored.domain.into_owned()).filter(|domain| !domain.is_empty()),
                stream: stored.stream.into_owned(),
                sequence: stored.seq,
            })),
            _ => Ok(Outcome::Acked),
        }
    }

    /// Asks the server for the cause of `result`, and sends again if that can help.
    async fn resolve(
        &self,
        message: &Outgoing,
        result: Inconclusive,
    ) -> Result<Outcome, Inconclusive> {
        match result {
            Inconclusive::NoStream => self.provide_stream(message).await,
            Inconclusive::TimedOut | Inconclusive::Unconfirmed => {
                let asking = self.missing.contains(&self.connector, &message.destination);
                if timeout(EXPLAIN_TIMEOUT, asking).await != Ok(true) {
                    return Err(result);
                }
                if matches!(result, Inconclusive::TimedOut) {
                    self.missing.note_timeout();
                }
                self.provide_stream(message).await
            }
            Inconclusive::Duplicate(first) if self.is_stored(message, &first).await => {
                Ok(Outcome::Acked)
            }
            // The stream may not have it. Storing it twice is harmless, but not storing it is a
            // loss.
            Inconclusive::Duplicate(_) => self.send(message, wire::headers_without_id).await,
            Inconclusive::TooLarge { max_payload } => {
                self.limit_checked.get("", self.connector.renew_if_over(max_payload)).await;
                self.send(message, wire::headers).await
            }
        }
    }

    async fn provide_stream(&self, message: &Outgoing) -> Result<Outcome, Inconclusive> {
        let subject = &message.destination;
        let plan = StreamPlan::widest(&self.plans, subject).ok_or(Inconclusive::NoStream)?;
        match self.created.get(&plan.name, plan.create(&self.connector)).await {
            Ok(()) => self.send(message, wire::headers).await,
            Err(error) => Ok(Outcome::Unusable(format!(
                "no stream stores {subject:?}, and creating {} failed: {error}",
                plan.name
            ))),
        }
    }

    /// Whether `first` is known to name a copy of `message`. A stream remembers the ids of messages
    /// that were purged, and another event can have the same id once a database is set back.
    async fn is_stored(&self, message: &Outgoing, first: &FirstCopy) -> bool {
        let Ok(api) = Api::connect(&self.connector).await else { return false };
        // The answer is in base64, which adds a third.
        let api = api.in_domain(first.domain.as_deref()).expecting(message.body().len() / 3 * 4);
        // A leaf node drops its link at an answer over `max_payload`.
        let too_large =
            api.is_remote() && message.body().len() > api.session.client.max_payload() / 2;
        if too_large || subject::check(&first.stream).is_err() {
            return false;
        }
        let found = StoredMessage::get(&api, &first.stream, json!({ "seq": first.sequence })).await;
        found.ok().flatten().map(StoredMessage::decode).is_some_and(|found| {
            found.destination == message.destination
                && found.body.as_bytes() == message.body()
                && message.attributes().all(|(name, value)| found.attribute(name) == Some(&value))
        })
    }
}

impl Inconclusive {
    /// What to report if the server gave no better answer.
    fn outcome(self, message: &Outgoing) -> Outcome {
        let subject = &message.destination;
        match self {
            Self::NoStream => Outcome::Unusable(format!(
                "no JetStream stream stores {subject:?}; create one, or run the relay with --provision"
            )),
            Self::TimedOut => unanswered(message, Unanswered::TimedOut),
            Self::Unconfirmed | Self::Duplicate(_) => Outcome::Unknown(format!(
                "the answer on {subject:?} did not confirm that the message is stored; if this \
                 lasts, check for a service that answers on that subject"
            )),
            Self::TooLarge { max_payload } => Outcome::Rejected {
                permanent: true,
                why: format!(
                    "the body takes {} bytes, and with its headers is over the NATS server's \
                     max_payload of {max_payload}; raise that, or send a reference",
                    message.body().len()
                ),
            },
        }
    }
}

fn unanswered(message: &Outgoing, why: Unanswered) -> Outcome {
    let failure = Failure::Unanswered { subject: message.destination.clone(), why };
    match why {
        Unanswered::Denied => Outcome::Unusable(failure.to_string()),
        _ => Outcome::Unknown(failure.to_string()),
    }
}

fn classify_refusal(error: Box<async_nats::jetstream::Error>) -> Outcome {
    let (code, status) = (error.error_code(), error.code());
    let why = Failure::Refused(error).to_string();
    match code {
        ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM => Outcome::Rejected { permanent: false, why },
        // No setting raises this limit.
        ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM => Outcome::Rejected { permanent: true, why },
        ErrorCode::STREAM_STORE_FAILED | ErrorCode::INSUFFICIENT_RESOURCES => {
            Outcome::Unusable(why)
        }
        _ if status == 400 => Outcome::Unusable(why),
        _ => Outcome::Unknown(why),
    }
}
