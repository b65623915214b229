//! Checks one producer's delivery reports, and hands them over one by one or in bulk.

use std::sync::Mutex;

use outbox_broker_common::lock;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::DeliveryResult;

use super::in_flight::{InFlight, SendId};

/// What became of some consecutive records of one send.
pub(super) struct Report {
    pub(super) id: SendId,
    pub(super) records: usize,
    /// The partition that stored them.
    pub(super) result: Result<i32, Code>,
}

/// Only the polling thread uses it, so nobody waits for its lock.
#[derive(Default)]
pub(super) struct Reports(Mutex<State>);

#[derive(Default)]
struct State {
    offset_check: OffsetCheck,
    is_collecting: bool,
    collected: Vec<Report>,
    answered: usize,
}

impl Reports {
    pub(super) fn add(&self, id: SendId, result: &DeliveryResult<'_>, in_flight: &InFlight) {
        let mut state = lock(&self.0);
        let result = state.offset_check.check(result);
        match state.collected.last_mut() {
            Some(last) if last.id == id && last.result == result => last.records += 1,
            _ => state.collected.push(Report { id, records: 1, result }),
        }
        if !state.is_collecting {
            state.hand_over(in_flight);
        }
    }

    /// Keeps the reports that come during `poll`, and hands them over together after it.
    pub(super) fn collect(&self, in_flight: &InFlight, poll: impl FnOnce()) {
        lock(&self.0).is_collecting = true;
        poll();
        let mut state = lock(&self.0);
        state.is_collecting = false;
        state.hand_over(in_flight);
    }

    /// How many sends were answered since the last call.
    pub(super) fn take_answered(&self) -> usize {
        std::mem::take(&mut lock(&self.0).answered)
    }
}

impl State {
    fn hand_over(&mut self, in_flight: &InFlight) {
        if !self.collected.is_empty() {
            self.answered += in_flight.report(&self.collected);
            self.collected.clear();
        }
    }
}

/// Believes a report of success only if the server gave the record an offset. Any other is
/// `NoOffset`.
///
/// When a batch is stored, librdkafka reports the batches before it as delivered too. But a server
/// takes any sequence number from a producer that is new to it, so it may have refused them.
#[derive(Default)]
struct OffsetCheck {
    /// A batch that the server calls a duplicate has the offset -1, and librdkafka numbers its
    /// records on from there. Inside such a batch, this is the next such number.
    next_false_offset: Option<i64>,
}

impl OffsetCheck {
    fn check(&mut self, result: &DeliveryResult<'_>) -> Result<i32, Code> {
        let record = result.as_ref().map_err(|(error, _)| code(error))?;
        let offset = record.offset();
        if offset < 0 || Some(offset) == self.next_false_offset {
            self.next_false_offset = Some(offset + 1);
            return Err(Code::NoOffset);
        }
        self.next_false_offset = None;
        Ok(record.partition())
    }
}

pub(super) fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}
