//! How far a subscriber has read, and how much of that is finished.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize};

/// A stored message. The default comes before all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(super) struct Position {
    pub sequence: u64,
    /// When the server stored it, in nanoseconds since the Unix epoch.
    pub time: u64,
}

/// A delivery's number within its consumer, and its position, from its reply subject:
/// `$JS.ACK.[domain.account.]stream.consumer.attempt.sequence.number.time.pending`.
pub(super) fn read_reply(reply: &str) -> Option<(u64, Position)> {
    let skipped = if reply.split('.').count() == 9 { 5 } else { 7 };
    let mut numbers = reply.split('.').skip(skipped).map(|token| token.parse().ok());
    let (sequence, number, time) = (numbers.next()??, numbers.next()??, numbers.next()??);
    Some((number, Position { sequence, time }))
}

/// The stream being read, as it is now.
pub(super) struct Stream {
    pub name: String,
    pub created: u64,
    pub last_sequence: u64,
}

impl Stream {
    /// A stream that was made anew, or restored to an earlier state, uses old sequences again.
    /// Resuming from a position in its predecessor would skip messages.
    pub fn has(&self, name: &str, position: Position) -> bool {
        name == self.name
            && position.time >= self.created
            && position.sequence <= self.last_sequence
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub stream: String,
    /// The last message read.
    pub read: Position,
    /// By delivery number, which unlike a sequence is never used twice.
    unfinished: BTreeMap<u64, Delivery>,
    deliveries: u64,
}

struct Delivery {
    sequence: u64,
    /// The message read before it.
    after: Position,
}

impl Ledger {
    /// Notes a delivery, and returns its number.
    pub fn deliver(&mut self, position: Position) -> u64 {
        self.deliveries += 1;
        let after = std::mem::replace(&mut self.read, position);
        self.unfinished.insert(self.deliveries, Delivery { sequence: position.sequence, after });
        self.deliveries
    }

    pub fn acknowledge(&mut self, delivery: u64) {
        self.unfinished.remove(&delivery);
    }

    /// The end of the unbroken run of acknowledged messages.
    pub fn finished(&self) -> Position {
        self.unfinished.values().next().map_or(self.read, |oldest| oldest.after)
    }

    /// Goes on in `stream`, where the group has finished everything up to `saved`.
    pub fn resume(&mut self, stream: &Stream, saved: Position) {
        if !stream.has(&self.stream, self.read) {
            self.stream.clone_from(&stream.name);
            self.read = Position::default();
            self.unfinished.clear();
        }
        self.unfinished.retain(|_, delivery| delivery.sequence > saved.sequence);
        self.read = self.read.max(saved);
    }
}

/// Reads one of the server's RFC 3339 times as [`Position::time`] counts them.
pub(super) fn nanoseconds<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    use serde::de::Error;
    let time: SystemTime =
        humantime::parse_rfc3339(&String::deserialize(from)?).map_err(Error::custom)?;
    let since_epoch = time.duration_since(UNIX_EPOCH).map_err(Error::custom)?;
    since_epoch.as_nanos().try_into().map_err(Error::custom)
}
