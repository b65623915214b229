use std::fmt::Write;
use std::time::Duration;

use outbox_core::BrokerError;
use outbox_core::consumer::{Failed, Fault};
use outbox_core::inbox::InboxError;

/// Why a handler did not finish. Its transaction is rolled back.
///
/// `?` makes one from any error. That spends an attempt, unless the database turns out to be down.
/// The text is logged and stored, so keep payloads out of it.
#[derive(Clone, Debug)]
pub struct Failure(pub(crate) Failed);

impl Failure {
    /// Trying again may help. It spends an attempt.
    pub fn transient(why: impl Into<String>) -> Self {
        Self::new(Fault::Transient, why)
    }

    /// Trying again cannot help, so the message is parked at once.
    pub fn permanent(why: impl Into<String>) -> Self {
        Self::new(Fault::Permanent, why)
    }

    /// A service that the handler needs is down. The message waits in the inbox, and is tried again
    /// with the backoff for as long as that lasts. It spends no attempts.
    pub fn unavailable(why: impl Into<String>) -> Self {
        Self::new(Fault::Unavailable(None), why)
    }

    /// Like [`unavailable`](Self::unavailable), but the message waits this long, even through a
    /// restart. It suits a service's `Retry-After`. Another instance may try the message once more
    /// in the moment before the wait is recorded.
    pub fn retry_after(wait: Duration) -> Self {
        let why = format!("the handler asked to be tried again after {wait:?}");
        Self::new(Fault::Unavailable(Some(wait)), why)
    }

    pub(crate) fn new(fault: Fault, why: impl Into<String>) -> Self {
        Self(Failed { fault, why: why.into() })
    }

    /// The inbox's own statements are the same for every message, so none is to blame for them.
    pub(crate) fn outage(error: InboxError) -> Self {
        Self::new(Fault::Outage, error.to_string())
    }

    /// For a step that the message or its handler can spoil.
    pub(crate) fn of_step(error: InboxError) -> Self {
        match error {
            InboxError::Unavailable(why) => Self::new(
                Fault::Interrupted,
                format!(
                    "its transaction was cut off ({why}); if only this message fails so, its \
                     handler ends its own connection, for instance by too large a statement"
                ),
            ),
            InboxError::Refused(why) => Self::transient(why),
        }
    }

    /// For a parked message that the inbox cannot read back.
    pub(crate) fn of_reading(error: InboxError) -> Self {
        let fault = match error {
            InboxError::Unavailable(_) => Fault::Interrupted,
            InboxError::Refused(_) => Fault::Permanent,
        };
        Self::new(fault, format!("it cannot be read from the inbox: {error}"))
    }

    pub(crate) fn of_parking(error: InboxError) -> Self {
        match error {
            InboxError::Unavailable(_) => Self::outage(error),
            InboxError::Refused(why) => Self::new(Fault::Unparkable, why),
        }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut why = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()).take(8) {
            let cause = cause.to_string();
            if !why.contains(&cause) {
                let _ = write!(why, ": {cause}");
            }
        }
        Self::transient(why)
    }
}

/// Why a consumer stopped, or could not start. Nothing unfinished was acknowledged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The inbox cannot be used.
    #[error(transparent)]
    Inbox(#[from] InboxError),
    /// The subscription is set up wrongly.
    #[error(transparent)]
    Broker(#[from] BrokerError),
    /// Code other than a handler panicked, or the runtime is shutting down.
    #[error("a task of the consumer ended abruptly; restart it")]
    Aborted,
}
