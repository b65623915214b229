use std::fmt;
use std::sync::Arc;

use crate::Outgoing;
use crate::run::Run;

/// Where events go. An adapter classifies what happened; the relay decides what to do about it.
///
/// The relay publishes thousands of messages at once, but an aggregate has only one call under way.
pub trait Broker: Send + Sync {
    /// What OpenTelemetry's `messaging.system` calls this kind of broker.
    const SYSTEM: &'static str = "other";

    /// Sends one message and waits for the broker's verdict on that very message.
    ///
    /// It reconnects by itself, never retries a rejection, and gives up within ten seconds of the
    /// broker going silent. It does not give up while earlier messages are being answered, and it
    /// allows a large one its [time on a slow link](crate::limits::transfer_time). The future may be
    /// dropped at any point.
    fn publish(&self, message: &Outgoing) -> impl Future<Output = Outcome> + Send;

    /// A faster way to publish, which is optional: it starts to send the first few messages of
    /// `run`, without waiting for anything, and returns how many it took.
    ///
    /// If it takes any, it takes [the receipt](Run::receipt) too, and answers or drops that within
    /// the time that [`publish`](Self::publish) has. If it takes neither, the relay calls `publish`.
    ///
    /// It may take more than one only if, whatever fails, the broker stores none of them without
    /// all those before it.
    fn send(&self, _run: Run<'_>) -> usize {
        0
    }

    /// Checks, with a round trip, that the broker is there and takes messages.
    fn probe(&self) -> impl Future<Output = Result<(), BrokerError>> + Send;
}

impl<B: Broker> Broker for Arc<B> {
    const SYSTEM: &'static str = B::SYSTEM;

    fn publish(&self, message: &Outgoing) -> impl Future<Output = Outcome> + Send {
        B::publish(self, message)
    }

    fn send(&self, run: Run<'_>) -> usize {
        B::send(self, run)
    }

    fn probe(&self) -> impl Future<Output = Result<(), BrokerError>> + Send {
        B::probe(self)
    }
}

/// How a publish ended. Explanations are stored and logged, so they quote no payload or secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The broker has stored the message.
    Acked,
    /// This message is at fault. It holds up its aggregate, and may end up dead.
    Rejected {
        /// Sending it again cannot help until a person has changed something.
        permanent: bool,
        /// The cause.
        why: String,
    },
    /// Its destination is missing, denied or full. Nothing ends up dead for this.
    Unusable(String),
    /// It may or may not be stored: a timeout, a lost connection. Nothing ends up dead for this.
    Unknown(String),
}

/// Why a broker cannot be used. The text says what to do, and quotes no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BrokerError {
    /// It does not answer. Waiting may help.
    Unavailable(String),
    /// A URL, option, credential or certificate is wrong. Waiting does not help.
    Misconfigured(String),
}

impl fmt::Display for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unavailable(why) | Self::Misconfigured(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for BrokerError {}
