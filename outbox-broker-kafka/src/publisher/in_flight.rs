//! The sends that wait for delivery reports, on all of a publisher's producers, and their deadline.
//!
//! The deadline measures silence. A send is given up once neither it nor any earlier one has had a
//! report for [`SILENCE`]. So it waits its turn on a slow link, however long that takes. Reports
//! for later sends do not count: they show only that its own partition or connection is stuck.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use outbox_broker_common::lock;
use outbox_core::limits::transfer_time;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::context::Context;
use super::failure::is_collateral;
use super::linger::Load;
use super::polling::TICK;
use super::report::Report;
use super::route::{Reply, Route};

pub(super) const SILENCE: Duration = Duration::from_secs(9);

/// librdkafka serves partitions in turn, so a send may wait for others that began a little later.
const ABOUT_AS_EARLY: Duration = Duration::from_millis(500);

/// Names one record, or the records of one run. A report that comes after its send was given up
/// finds nothing under its id.
pub(super) type SendId = usize;

pub(super) struct InFlight {
    state: Mutex<State>,
    pub(super) load: Load,
}

struct State {
    sends: HashMap<SendId, Waiting, BuildHasherDefault<IdHasher>>,
    next_id: SendId,
    /// The time of the last tick. It saves reading the clock for each record.
    now: Instant,
    /// When the oldest send began that has had a report since that tick.
    oldest_reported: Option<Instant>,
    last_acknowledged: Option<Instant>,
}

struct Waiting {
    route: Arc<Route>,
    reply: Reply,
    unreported: usize,
    /// The partition of its latest report.
    partition: i32,
    error: Option<Code>,
    /// Zero unless it is a large record.
    large_bytes: usize,
    began: Instant,
    silent_since: Instant,
}

impl Default for InFlight {
    fn default() -> Self {
        let state = State {
            sends: HashMap::default(),
            next_id: 0,
            now: Instant::now(),
            oldest_reported: None,
            last_acknowledged: None,
        };
        Self { state: Mutex::new(state), load: Load::default() }
    }
}

impl InFlight {
    /// Must come before the records are queued, since a report can follow at once.
    pub(super) fn begin(
        &self,
        route: Arc<Route>,
        reply: Reply,
        records: usize,
        large_bytes: usize,
    ) -> SendId {
        self.load.add(records);
        let mut state = lock(&self.state);
        let id = state.next_id;
        state.next_id = id.wrapping_add(1);
        let waiting = Waiting {
            route,
            reply,
            unreported: records,
            partition: 0,
            error: None,
            large_bytes,
            began: state.now,
            silent_since: state.now,
        };
        state.sends.insert(id, waiting);
        id
    }

    /// Forgets the last `records` of a send, which were not queued after all.
    pub(super) fn shorten(&self, id: SendId, records: usize) {
        let mut state = lock(&self.state);
        let Some(waiting) = state.sends.get_mut(&id) else { return };
        self.load.remove(records);
        waiting.unreported = waiting.unreported.saturating_sub(records);
        let ended = if waiting.unreported == 0 { state.sends.remove(&id) } else { None };
        drop(state);
        ended.into_iter().for_each(Waiting::answer);
    }

    /// Drops a send of which nothing was queued, without an answer.
    pub(super) fn cancel(&self, id: SendId) {
        let cancelled = lock(&self.state).sends.remove(&id);
        self.load.remove(cancelled.map_or(0, |waiting| waiting.unreported));
    }

    /// Answers the sends that these reports complete, and returns their number.
    pub(super) fn report(&self, reports: &[Report]) -> usize {
        let mut ended = Vec::new();
        let mut records = 0;
        let mut guard = lock(&self.state);
        let state = &mut *guard;
        for report in reports {
            let Some(waiting) = state.sends.get_mut(&report.id) else { continue };
            records += report.records;
            waiting.note(report);
            let oldest = state.oldest_reported.get_or_insert(waiting.began);
            *oldest = waiting.began.min(*oldest);
            if report.result.is_ok() {
                state.last_acknowledged = Some(state.now);
            }
            if waiting.unreported == 0 {
                ended.reserve(reports.len().saturating_sub(ended.len()));
                ended.extend(state.sends.remove(&report.id));
            }
        }
        drop(guard);
        self.load.remove(records);
        let answered = ended.len();
        ended.into_iter().for_each(Waiting::answer);
        answered
    }

    /// Gives up the sends whose silence has lasted too long. Every polling thread calls it, and
    /// one of them does the work.
    pub(super) fn tick(&self, now: Instant) {
        let mut state = lock(&self.state);
        if now < state.now + TICK {
            return;
        }
        state.now = now;
        self.load.tick();
        let oldest_reported = state.oldest_reported.take();
        // Large records share a connection, so each may have to wait for the largest.
        let largest = state.sends.values().map(|waiting| waiting.large_bytes).max().unwrap_or(0);
        let is_overdue = |_: &SendId, waiting: &mut Waiting| {
            if oldest_reported.is_some_and(|oldest| oldest <= waiting.began + ABOUT_AS_EARLY) {
                waiting.silent_since = now;
            }
            let bytes = if waiting.large_bytes > 0 { largest } else { 0 };
            now >= waiting.silent_since + SILENCE + transfer_time(bytes)
        };
        let overdue = Vec::from_iter(state.sends.extract_if(is_overdue));
        drop(state);
        self.give_up(overdue, Code::MessageTimedOut);
    }

    pub(super) fn fail_all_on(&self, producer: &Context, error: Code) {
        let mut state = lock(&self.state);
        let failed = Vec::from_iter(state.sends.extract_if(|_, waiting| waiting.is_on(producer)));
        drop(state);
        self.give_up(failed, error);
    }

    pub(super) fn has_any_on(&self, producer: &Context) -> bool {
        lock(&self.state).sends.values().any(|waiting| waiting.is_on(producer))
    }

    pub(super) fn was_acknowledged_after(&self, time: Instant) -> bool {
        lock(&self.state).last_acknowledged > Some(time)
    }

    fn give_up(&self, sends: Vec<(SendId, Waiting)>, error: Code) {
        for (_, waiting) in sends {
            self.load.remove(waiting.unreported);
            waiting.route.answer(waiting.reply, Err(error));
        }
    }
}

impl Waiting {
    fn note(&mut self, report: &Report) {
        self.unreported = self.unreported.saturating_sub(report.records);
        match report.result {
            Ok(partition) => self.partition = partition,
            Err(error) if self.error.is_none_or(is_collateral) => self.error = Some(error),
            Err(_) => {}
        }
    }

    fn is_on(&self, producer: &Context) -> bool {
        std::ptr::eq(self.route.context(), producer)
    }

    fn answer(self) {
        self.route.answer(self.reply, self.error.map_or(Ok(self.partition), Err));
    }
}

/// Ids are ours and consecutive. The table takes a slot from a hash's low bits, so keeping those
/// makes it go through memory in order. It tells neighbours apart by the top seven.
#[derive(Default)]
struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_usize(usize::from(*byte)));
    }

    fn write_usize(&mut self, id: usize) {
        self.0 ^= id as u64 ^ ((id as u64) << 57);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
