//! The wire formats: what an event looks like in a broker.
//!
//! An [`Outgoing`] starts as CloudEvents. A [`Wire`] may reshape it just before it is published.

mod cloud_events;
#[cfg(feature = "debezium")]
mod debezium;
mod format;
mod outgoing;

#[cfg(feature = "debezium")]
pub use debezium::{Debezium, settings::InvalidWireOption};
pub use outgoing::Outgoing;

/// What messages look like to consumers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wire {
    /// The payload unchanged, and the envelope in CloudEvents headers.
    #[default]
    CloudEvents,
    /// As Debezium's outbox event router sends them.
    #[cfg(feature = "debezium")]
    Debezium(Debezium),
}

impl Wire {
    /// What to send in place of `message`, or `None` if it goes as it is. It is boxed to keep the
    /// futures of thousands of publishes small.
    #[cfg_attr(not(feature = "debezium"), allow(unused_variables))]
    pub fn reshape(&self, message: &Outgoing) -> Option<Box<Outgoing>> {
        match self {
            Self::CloudEvents => None,
            #[cfg(feature = "debezium")]
            Self::Debezium(debezium) => Some(debezium.reshape(message).into()),
        }
    }

    /// Fails if its options contradict each other.
    pub fn check(&self) -> Result<(), &'static str> {
        match self {
            Self::CloudEvents => Ok(()),
            #[cfg(feature = "debezium")]
            Self::Debezium(debezium) => debezium.check(),
        }
    }
}
