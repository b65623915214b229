//! How far a subscriber has read, and how much of that is finished.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A stored message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Position {
    pub sequence: u64,
    /// When the server stored it, in nanoseconds since the Unix epoch.
    pub time: u64,
}

impl Position {
    /// Before every message.
    pub const START: Self = Self { sequence: 0, time: 0 };
}

/// How far a group has come.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Progress {
    /// The end of the unbroken run of acknowledged messages.
    pub finished: Position,
    /// The position that it last gave up, because the stream no longer had that message. The group
    /// returns to it if the message comes back, as when the right backup is restored after a wrong
    /// one, or after an empty stream was provisioned.
    #[serde(default)]
    pub abandoned: Position,
    /// The [`Position::time`] of the first message that it ever read, or 0 if that is not known.
    #[serde(default)]
    pub since: u64,
}

/// A delivery's number within its consumer, and its position, from its reply subject:
/// `$JS.ACK.[domain.account.]stream.consumer.attempt.sequence.number.time.pending`.
pub(super) fn read_reply(reply: &str) -> Option<(u64, Position)> {
    let has_domain = reply.split('.').count() != 9;
    let tokens_before_sequence = if has_domain { 7 } else { 5 };
    let mut numbers = reply.split('.').skip(tokens_before_sequence).map(|token| token.parse().ok());
    let sequence = numbers.next()??;
    let number = numbers.next()??;
    let time = numbers.next()??;
    Some((number, Position { sequence, time }))
}

#[derive(Default)]
pub(super) struct ProgressTracker {
    pub stream: String,
    /// The last message read.
    pub read: Position,
    abandoned: Position,
    since: u64,
    /// By delivery number, which unlike a sequence is never used twice.
    unfinished: BTreeMap<u64, Delivery>,
    deliveries: u64,
}

struct Delivery {
    sequence: u64,
    /// The message read before it.
    after: Position,
}

impl ProgressTracker {
    /// Notes a delivery, and returns its number.
    pub fn deliver(&mut self, position: Position) -> u64 {
        let is_first_ever = self.read == Position::START && self.abandoned == Position::START;
        if is_first_ever {
            self.since = position.time;
        }
        if position == self.abandoned {
            self.abandoned = Position::START;
        }
        self.deliveries += 1;
        let after = std::mem::replace(&mut self.read, position);
        self.unfinished.insert(self.deliveries, Delivery { sequence: position.sequence, after });
        self.deliveries
    }

    pub fn acknowledge(&mut self, delivery: u64) {
        self.unfinished.remove(&delivery);
    }

    pub fn progress(&self) -> Progress {
        let finished = self.unfinished.values().next().map_or(self.read, |oldest| oldest.after);
        Progress { finished, abandoned: self.abandoned, since: self.since }
    }

    /// Forgets what was read, so that all that the group has not finished is delivered again.
    pub fn start_over(&mut self, stream: &str) {
        stream.clone_into(&mut self.stream);
        self.read = Position::START;
        self.unfinished.clear();
    }

    /// Goes on where the group is, unless this member has read further.
    pub fn resume(&mut self, saved: Progress) {
        self.unfinished.retain(|_, delivery| delivery.sequence > saved.finished.sequence);
        self.read = self.read.max(saved.finished);
        self.abandoned = saved.abandoned;
        self.since = saved.since;
    }
}
