//! The stream that a group reads, and where a position lies in it today.
//!
//! A stream that was restored, made anew or lost its tail in a crash uses old sequences again. Its
//! counters and creation time do not show that, but the message at a position does: no other has
//! both its sequence and its time, to the nanosecond.

use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use outbox_core::Incoming;
use serde::Deserialize;
use serde_json::{Value, json};

use super::progress::{Position, Progress};
use crate::api::{Api, Failure};
use crate::stored::StoredMessage;

/// The messages of one stream that match a filter.
pub(super) struct Stream<'a> {
    api: &'a Api,
    filter: &'a str,
    pub name: String,
}

#[derive(Deserialize)]
struct Info {
    config: Value,
    state: State,
}

#[derive(Deserialize)]
struct State {
    first_seq: u64,
}

/// What a stream has at a position.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    /// The message that was read there.
    Same,
    /// Nothing there or before it: all that has aged out, or was purged.
    Expired,
    /// A newer message, or none. The one that was read was deleted, or lost in a restore.
    Gone,
    /// No evidence of what was read. Either nothing was, or the message there is older, and so
    /// times do not tell which messages came after the position.
    Unrelated,
}

impl<'a> Stream<'a> {
    /// The one stream that stores `filter`.
    pub async fn find(api: &'a Api, filter: &'a str) -> Result<Self, BrokerError> {
        let name = match &api.streams_for(filter).await?[..] {
            [name] => name.clone(),
            [] => {
                return Err(Unavailable(format!(
                    "no JetStream stream stores {filter:?} yet; create one, or run the relay with --provision"
                )));
            }
            names => {
                return Err(Misconfigured(format!(
                    "{filter:?} spans the streams {}; subscribe to each separately",
                    names.join(", ")
                )));
            }
        };
        let info: Info = api.stream_info(&name).await?;
        if info.config["retention"] != "limits" {
            return Err(Misconfigured(format!(
                "the stream {name} has {} retention, and would drop messages before they are \
                 handled; use a stream with limits retention",
                info.config["retention"]
            )));
        }
        Ok(Self { api, filter, name })
    }

    /// The first message at or after `sequence`.
    pub async fn first_from(&self, sequence: u64) -> Result<Option<(Position, Incoming)>, Failure> {
        let query = json!({ "seq": sequence, "next_by_subj": self.filter });
        let found = StoredMessage::get(self.api, &self.name, query).await?;
        Ok(found.map(|found| (Position { sequence: found.seq, time: found.time }, found.decode())))
    }

    /// The sequence of the oldest message that it still has, on any subject.
    pub async fn first_sequence(&self) -> Result<u64, Failure> {
        Ok(self.api.stream_info::<Info>(&self.name).await?.state.first_seq)
    }

    /// Whether reading on after `position` skips nothing.
    pub async fn continues_from(&self, position: Position) -> Result<bool, Failure> {
        Ok(position == Position::START
            || matches!(self.check_position(position).await?, Found::Same | Found::Expired))
    }

    /// Where a group that had saved `progress` has to go on.
    pub async fn locate(&self, progress: Progress) -> Result<Progress, Failure> {
        let Progress { finished, abandoned, since } = progress;
        let found = self.check_position(finished).await?;
        if matches!(found, Found::Same | Found::Expired) {
            return Ok(progress);
        }
        let kept = match (found, self.check_position(abandoned).await?) {
            (_, Found::Same) => abandoned,
            (Found::Gone, _) => self.last_stored_by(finished).await?,
            (_, Found::Gone) => self.last_stored_by(abandoned).await?,
            _ => Position::START,
        };
        // A backup from before the group began holds nothing that it has read.
        let kept = if kept.time < since { Position::START } else { kept };
        if finished == Position::START {
            return Ok(Progress { finished: kept, ..progress });
        }
        tracing::warn!(
            stream = self.name,
            position = finished.sequence,
            resuming_after = kept.sequence,
            "the message at the group's position is gone: it was deleted, or the stream was \
             restored or made anew"
        );
        Ok(Progress { finished: kept, abandoned: finished, since })
    }

    async fn check_position(&self, position: Position) -> Result<Found, Failure> {
        if position == Position::START {
            return Ok(Found::Unrelated);
        }
        Ok(match self.first_from(position.sequence).await? {
            Some((found, _)) if found == position => Found::Same,
            Some((found, _)) if found.time < position.time => Found::Unrelated,
            _ if position.sequence < self.first_sequence().await? => Found::Expired,
            _ => Found::Gone,
        })
    }

    /// The last message before `position` that was stored no later than it, by binary search.
    /// Whatever followed a restore was stored later.
    async fn last_stored_by(&self, position: Position) -> Result<Position, Failure> {
        let mut kept = Position::START;
        let mut end = position.sequence;
        while kept.sequence + 1 < end {
            let middle = kept.sequence.midpoint(end);
            match self.first_from(middle).await? {
                Some((found, _))
                    if (middle..end).contains(&found.sequence) && found.time <= position.time =>
                {
                    kept = found;
                }
                _ => end = middle,
            }
        }
        Ok(kept)
    }
}
