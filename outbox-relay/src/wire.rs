use outbox_core::Outgoing;

use crate::Debezium;

/// What messages look like to consumers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wire {
    /// The payload unchanged, and the envelope in CloudEvents headers.
    #[default]
    CloudEvents,
    /// As Debezium's outbox event router sends them.
    Debezium(Debezium),
}

impl Wire {
    /// What to send in place of `message`, if it does not go as it is. It is boxed to keep the
    /// futures of thousands of publishes small.
    pub(crate) fn reshape(&self, message: &Outgoing) -> Option<Box<Outgoing>> {
        match self {
            Self::CloudEvents => None,
            Self::Debezium(debezium) => Some(debezium.reshape(message).into()),
        }
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        match self {
            Self::CloudEvents => Ok(()),
            Self::Debezium(debezium) => debezium.check(),
        }
    }
}
