//! The wire formats: what an event looks like in a broker.
//!
//! An [`Outgoing`] starts as CloudEvents. A [`Wire`] may reshape it before it is published.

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
    /// Turns a message in the default format into this one.
    #[cfg_attr(not(feature = "debezium"), allow(unused_variables))]
    pub fn reshape(&self, message: &mut Outgoing) {
        match self {
            Self::CloudEvents => {}
            #[cfg(feature = "debezium")]
            Self::Debezium(debezium) => debezium.reshape(message),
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
