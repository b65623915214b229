use crate::store::Setback;
use crate::{Envelope, EventId};

/// Something a person may want to know about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An event is now retrying, dead or skipped.
    Stuck(Box<Stuck>),
    /// A destination cannot be used. Its events wait, and one of them probes it now and then.
    DestinationClosed {
        /// Its name.
        destination: String,
        /// The cause.
        why: String,
    },
    /// A closed destination takes events again.
    DestinationOpened(String),
}

/// An event that failed, without its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stuck {
    /// Its id.
    pub id: EventId,
    /// Its type.
    pub event_type: String,
    /// The type of the aggregate it holds up.
    pub aggregate_type: String,
    /// The id of the aggregate it holds up.
    pub aggregate_id: String,
    /// Where it was going.
    pub destination: String,
    /// The cause, and what it now waits for.
    pub setback: Setback,
}

impl Notice {
    pub(super) fn stuck(event: &Envelope, destination: &str, setback: &Setback) -> Self {
        Self::Stuck(Box::new(Stuck {
            id: event.id.clone(),
            event_type: event.event_type.clone(),
            aggregate_type: event.aggregate_type.clone(),
            aggregate_id: event.aggregate_id.clone(),
            destination: destination.to_owned(),
            setback: setback.clone(),
        }))
    }
}
