//! What an operator sees of parked messages, and how they are picked.

use std::fmt;

use outbox_core::Timestamp;

/// Picks parked messages. Every field that is set must match, so the default picks all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ParkedFilter {
    /// The number that a listing shows. It is the only handle on a message with no id.
    pub number: Option<i64>,
    /// The consumer's name.
    pub consumer: Option<String>,
    /// The producer.
    pub source: Option<String>,
    /// The event's id.
    pub event_id: Option<String>,
    /// The event's type.
    pub event_type: Option<String>,
    /// The aggregate's type.
    pub aggregate_type: Option<String>,
    /// The aggregate's id.
    pub aggregate_id: Option<String>,
    /// The message's state.
    pub state: Option<ParkedState>,
}

impl ParkedFilter {
    /// Whether it picks a message by its number or its id.
    pub fn names_a_message(&self) -> bool {
        self.number.is_some() || self.event_id.is_some()
    }

    /// Whether a retry with this filter takes a matching message in `state`. One that is too old
    /// may have had its effect, so the filter must name it or its state.
    pub fn retries(&self, state: ParkedState) -> bool {
        match state {
            ParkedState::Parked | ParkedState::Unhandled => true,
            ParkedState::TooOld => self.state.is_some() || self.names_a_message(),
            ParkedState::Retrying | ParkedState::Waiting => false,
        }
    }
}

/// Where a parked message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParkedState {
    /// It is its aggregate's head, and waits for an operator.
    Parked,
    /// It is its aggregate's head, and a running consumer will try it.
    Retrying,
    /// It waits behind an earlier message.
    Waiting,
    /// Its type had no handler. Its aggregate has gone on, and it expires with the markers.
    Unhandled,
    /// It is older than the markers, so it may have had its effect. Its aggregate has gone on, and
    /// it waits for an operator.
    TooOld,
}

impl ParkedState {
    /// Whether such a message is stored outside its aggregate's queue, so that nothing waits for it.
    pub fn is_kept(self) -> bool {
        matches!(self, Self::Unhandled | Self::TooOld)
    }
}

impl fmt::Display for ParkedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Parked => "parked",
            Self::Retrying => "retrying",
            Self::Waiting => "waiting",
            Self::Unhandled => "unhandled",
            Self::TooOld => "too-old",
        })
    }
}

/// A parked message without its payload. Its text is the producer's: escape it before showing it.
/// A name too long to index shows as its start and a digest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedMessage {
    /// Rises in the order of parking.
    pub number: i64,
    /// The consumer's name.
    pub consumer: String,
    /// The producer.
    pub source: String,
    /// The event's id, if it has one.
    pub event_id: Option<String>,
    /// The event's type, if it has one.
    pub event_type: Option<String>,
    /// The aggregate's type.
    pub aggregate_type: String,
    /// The aggregate's id.
    pub aggregate_id: String,
    /// Where it stands.
    pub state: ParkedState,
    /// The attempts it has spent.
    pub attempts: u32,
    /// Why it was last not applied. A message that has only waited has none.
    pub reason: Option<String>,
    /// When it was parked.
    pub parked_at: Timestamp,
    /// The size of its body.
    pub body_bytes: u64,
}

/// How many messages of one type a consumer has in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedType {
    /// The consumer's name.
    pub consumer: String,
    /// Where they stand.
    pub state: ParkedState,
    /// Their type, if they have one. It is the producer's text.
    pub event_type: Option<String>,
    /// How many there are.
    pub count: u64,
}
