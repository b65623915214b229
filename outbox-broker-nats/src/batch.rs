//! A run of one aggregate as an atomic batch, which a stream stores whole or not at all.
//!
//! JetStream's other kind of batch, fast ingest, skips a message whose id it has seen and stores
//! the next. That would lose an event, or its order, whenever the stream does not really have it.

use std::collections::VecDeque;
use std::mem::take;

use async_nats::header::{
    NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL, NATS_BATCH_ID, NATS_BATCH_SEQUENCE,
};
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use crate::api::{Acknowledgement, Failure};
use crate::session::{Packet, Session};

/// The server holds a batch apart until its last message has come.
const MAX_BYTES: usize = 4 << 20;
/// An answer is asked for after this many bytes, to tell a slow link from a dead one.
const ANSWER_EVERY_BYTES: usize = 32 * 1024;
/// The most that the batch's own headers add to a message.
const HEADER_BYTES: usize = 128;

pub(crate) struct Batch {
    first: Packet,
    middle: VecDeque<Packet>,
    last: Packet,
    _slot: OwnedSemaphorePermit,
}

impl Batch {
    /// A stream refuses more than 50 unfinished batches, from all its publishers together.
    pub const MAX_UNDER_WAY: usize = 8;

    /// Takes the first of `packets` that fit in a batch, if those are at least `shortest`.
    pub fn gather(
        packets: impl Iterator<Item = Packet>,
        shortest: usize,
        max_payload: usize,
        slot: OwnedSemaphorePermit,
    ) -> Option<Self> {
        let mut total = 0;
        let fitting = packets.take_while(|packet| {
            let size = packet.size() + HEADER_BYTES;
            total += size;
            size <= max_payload && total <= MAX_BYTES
        });
        let mut packets: VecDeque<_> = fitting.collect();
        if packets.len() < shortest {
            return None;
        }
        let (first, last) = (packets.pop_front()?, packets.pop_back()?);
        Some(Self { first, middle: packets, last, _slot: slot })
    }

    pub fn len(&self) -> usize {
        self.middle.len() + 2
    }

    /// Sends it, and gives the stream's acknowledgement of all its messages.
    pub async fn store(self, session: &Session, subject: &str) -> Result<Bytes, Failure> {
        let count = self.len();
        let id = Uuid::new_v4().simple().to_string();
        let label = |mut packet: Packet, position: usize| {
            packet.headers.insert(NATS_BATCH_ID, id.as_str());
            packet.headers.insert(NATS_BATCH_SEQUENCE, itoa::Buffer::new().format(position));
            packet
        };
        let unanswered = |why| Failure::Unanswered { subject: subject.to_owned(), why };

        // The stream may have moved to an older server since we looked. That would ignore the
        // headers, and could store a message after refusing the one before it. So the rest wait
        // for the empty answer that says that the batch has begun.
        let begun = session.request(subject, label(self.first, 1), 0).await.map_err(unanswered)?;
        if !begun.is_empty() {
            return Err(Acknowledgement::read(&begun).err().unwrap_or(Failure::Unreadable));
        }

        let mut leading = Vec::new();
        let mut bytes = 0;
        for (packet, position) in self.middle.into_iter().zip(2..) {
            let packet = label(packet, position);
            bytes += packet.size();
            if bytes < ANSWER_EVERY_BYTES {
                leading.push(packet);
            } else {
                let queued = session.queue(subject, take(&mut leading), packet, take(&mut bytes));
                // Its answer need not be read: after any refusal, the last message is refused too.
                drop(queued.await.map_err(unanswered)?);
            }
        }

        let mut last = label(self.last, count);
        last.headers.insert(NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL);
        bytes += last.size();
        let committed = session.queue(subject, leading, last, bytes).await.map_err(unanswered)?;
        let answer = committed.await.map_err(unanswered)?;
        let stored = Acknowledgement::read(&answer)?;
        if stored.batch != id || stored.count != count {
            return Err(Failure::Unreadable);
        }
        Ok(answer)
    }
}
