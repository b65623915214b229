//! Publishing, and what each answer means for the relay.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use bytes::Bytes;
use outbox_core::{Broker, BrokerError, Outcome, Outgoing};
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::api::{Api, Failure, stored_at};
use crate::session::Unanswered;
use crate::{Nats, wire};

/// The port allows ten seconds.
const PUBLISH_TIMEOUT: Duration = Duration::from_millis(9_500);

/// Leaves room for headers in a file store's largest record, 32 MiB. NATS 2.9 acknowledges a larger
/// one and then cannot read it.
const MAX_BODY_BYTES: usize = 31 << 20;

impl Broker for Nats {
    const SYSTEM: &str = "nats";

    async fn publish(&self, message: &Outgoing) -> Outcome {
        let began = Instant::now();
        let why = match self.send(message).await {
            Ok(outcome) => return outcome,
            Err(why) => why,
        };
        let looking = Box::pin(timeout_at(began + PUBLISH_TIMEOUT, self.look_into(message, why)));
        looking.await.unwrap_or_else(|_| unanswered(message, why))
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        let api = Api::connect(&self.connector).await?;
        match api.call::<IgnoredAny>("INFO", Value::Null).await {
            // A user who may do nothing but publish has still had its round trip.
            Ok(_) | Err(Failure::Unanswered { why: Unanswered::Denied, .. }) => Ok(()),
            Err(Failure::Unanswered { why: Unanswered::NoResponders, .. })
                if !api.session.client.server_info().jetstream =>
            {
                Err(BrokerError::Misconfigured(format!(
                    "{} has no JetStream; start it with -js, or set the option domain",
                    self.connector.settings
                )))
            }
            Err(failure) => Err(failure.into()),
        }
    }
}

impl Nats {
    /// An error is an answer that a missing stream could explain.
    async fn send(&self, message: &Outgoing) -> Result<Outcome, Unanswered> {
        let session = match self.connector.session().await {
            Ok(session) => session,
            Err(error) => return Ok(Outcome::Unknown(error.to_string())),
        };
        let headers = match wire::headers(message) {
            Ok(headers) => headers,
            Err(why) => return Ok(Outcome::Rejected { permanent: true, why }),
        };
        let size = message.body().len();
        if size > MAX_BODY_BYTES {
            let why = format!("the body takes {size} bytes, over NATS's 31 MiB; send a reference");
            return Ok(Outcome::Rejected { permanent: true, why });
        }
        // An oversized body is not worth copying.
        let answer = match size > session.client.max_payload() {
            true => Err(Unanswered::TooLarge),
            false => {
                let body = Bytes::copy_from_slice(message.body());
                session.request(&message.destination, headers, body).await
            }
        };
        match answer {
            Ok(answer) => Ok(stored_at(&answer).map_or_else(refusal, |_| Outcome::Acked)),
            Err(Unanswered::TooLarge) => {
                let why = format!(
                    "the body takes {size} bytes, and with its headers is over the NATS server's \
                     max_payload of {}; raise that, or send a reference",
                    session.client.max_payload()
                );
                Ok(Outcome::Rejected { permanent: true, why })
            }
            // Any plain subscriber to the subject turns "no responders" into a timeout.
            Err(why @ (Unanswered::NoResponders | Unanswered::TimedOut)) => Err(why),
            Err(why) => Ok(unanswered(message, why)),
        }
    }

    async fn look_into(&self, message: &Outgoing, why: Unanswered) -> Outcome {
        let subject = &message.destination;
        let plan = self.plan.as_ref().filter(|plan| plan.covers(subject));
        if why == Unanswered::NoResponders && plan.is_none() {
            return unanswered(message, why);
        }
        let Ok(api) = Api::connect(&self.connector).await else {
            return unanswered(message, why);
        };
        if why == Unanswered::TimedOut {
            let missing = async { api.streams_for(subject).await.is_ok_and(|all| all.is_empty()) };
            if !self.missing.get(subject, missing).await {
                return unanswered(message, why);
            }
        }
        let Some(plan) = plan else { return unanswered(message, Unanswered::NoResponders) };
        match self.created.get(&plan.name, plan.create(&api)).await {
            Ok(()) => self.send(message).await.unwrap_or_else(|why| unanswered(message, why)),
            Err(failure) => Outcome::Unusable(format!(
                "no stream stores {subject:?}, and creating {} failed: {failure}",
                plan.name
            )),
        }
    }
}

fn unanswered(message: &Outgoing, why: Unanswered) -> Outcome {
    let subject = message.destination.clone();
    match why {
        Unanswered::NoResponders => Outcome::Unusable(format!(
            "no JetStream stream stores {subject:?}; create one, or run the relay with --provision"
        )),
        Unanswered::Denied => Outcome::Unusable(Failure::Unanswered { subject, why }.to_string()),
        _ => Outcome::Unknown(Failure::Unanswered { subject, why }.to_string()),
    }
}

fn refusal(failure: Failure) -> Outcome {
    let Failure::Refused(error) = &failure else { return Outcome::Unknown(failure.to_string()) };
    match error.error_code() {
        ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM => Outcome::Rejected {
            permanent: true,
            why: format!("{failure}; raise the stream's max_msg_size, or send a reference"),
        },
        ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM => Outcome::Rejected {
            permanent: true,
            why: format!("{failure}; move data from the headers to the payload"),
        },
        ErrorCode::STREAM_STORE_FAILED
        | ErrorCode::STREAM_SEALED
        | ErrorCode::INSUFFICIENT_RESOURCES
        | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED => {
            Outcome::Unusable(format!("{failure}; make room in the stream, or raise its limits"))
        }
        _ if error.code() == 400 => Outcome::Unusable(format!("{failure}; check the stream")),
        _ => Outcome::Unknown(failure.to_string()),
    }
}

/// Results from the last second, so that a window full of publishes asks the server once.
pub(crate) struct Recent<T>(Mutex<(Instant, HashMap<String, T>)>);

impl<T: Clone> Recent<T> {
    pub fn new() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }

    async fn get(&self, key: &str, find: impl Future<Output = T>) -> T {
        let (since, found) = &mut *self.0.lock().await;
        if since.elapsed() > Duration::from_secs(1) {
            found.clear();
        }
        if let Some(value) = found.get(key) {
            return value.clone();
        }
        let value = find.await;
        if found.is_empty() {
            *since = Instant::now();
        }
        found.insert(key.to_owned(), value.clone());
        value
    }
}
