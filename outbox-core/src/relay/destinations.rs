use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::config::OUTAGE_BACKOFF;
use crate::jitter::Jitter;
use crate::store::{Until, Wake};

/// A template with `{aggregate_id}` can make any number of destinations. Past this many closed
/// ones, their events retry on a timer instead.
const MOST_TRACKED: usize = 1024;
/// A wake costs the store a statement or two.
const MOST_WAKES_IN_A_STEP: usize = 32;
/// A destination that lets this many events in a row time out is closed, or its backlog would fill
/// the window with events that wait for their timeouts.
const MOST_TIMEOUTS: u32 = 32;
/// When to wake another head if the last one woken did not turn up as a probe.
const WAKE_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// Longer than any event waits on a timer after a timeout.
const LONGEST_TIMER: Duration = Duration::from_secs(60);

/// Why a destination was closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// The broker said that it is missing, denied or full.
    Refusal,
    /// Events timed out, which may be their fault and not the destination's.
    Timeouts,
}

#[derive(Debug)]
struct Closed {
    why: String,
    cause: Cause,
    /// A step has been asked to wake a head since it closed.
    woken: bool,
    probes: u32,
    /// When the next event may be sent to it, as a probe.
    probe_at: Instant,
    /// When to wake a held event to be that probe.
    wake_at: Instant,
}

pub(super) enum Admission {
    Open,
    /// Closed, but this event may try it.
    Probe,
    /// What the event is to wait for, and why.
    Closed(Until, String),
}

/// Which destinations are unusable, and when to try them again.
#[derive(Debug)]
pub(super) struct Destinations {
    closed: BTreeMap<String, Closed>,
    /// Usable as far as we know, with heads that may still be waiting for them.
    awaited: BTreeSet<String>,
    /// How many events in a row have timed out, by destination.
    timeouts: BTreeMap<String, u32>,
    jitter: Jitter,
}

impl Destinations {
    pub fn new(awaited: Vec<String>, seed: u64) -> Self {
        Self {
            closed: BTreeMap::new(),
            awaited: awaited.into_iter().collect(),
            timeouts: BTreeMap::new(),
            jitter: Jitter::new(seed),
        }
    }

    pub fn admit(&mut self, destination: &str, has_failed: bool, now: Instant) -> Admission {
        let Some(closed) = self.closed.get_mut(destination) else { return Admission::Open };
        // An event that has failed before may itself be why this destination timed out. Good events
        // must not wait while each such event wastes a probe. So a suspect waits on a timer, not
        // for a wake, and may probe only once the others have let the chance pass.
        let is_suspect = closed.cause == Cause::Timeouts && has_failed;
        let head_start = if is_suspect { WAKE_AGAIN_AFTER } else { Duration::ZERO };
        if now < closed.probe_at + head_start {
            let until = match is_suspect {
                true => Until::After(OUTAGE_BACKOFF.longest_delay(self.jitter.draw())),
                false => Until::DestinationOpens(destination.to_owned()),
            };
            return Admission::Closed(until, closed.why.clone());
        }
        closed.probes = closed.probes.saturating_add(1);
        closed.probe_at = now + OUTAGE_BACKOFF.delay(closed.probes, self.jitter.draw());
        closed.wake_at = closed.probe_at;
        Admission::Probe
    }

    pub fn is_closed(&self, destination: &str) -> bool {
        self.closed.contains_key(destination)
    }

    /// Closes a destination, and tells whether it was open until now.
    pub fn close(&mut self, destination: &str, why: &str, cause: Cause, now: Instant) -> bool {
        if let Some(closed) = self.closed.get_mut(destination) {
            why.clone_into(&mut closed.why);
            closed.cause = cause;
            return false;
        }
        if self.closed.len() >= MOST_TRACKED {
            return false;
        }
        let probe_at = now + OUTAGE_BACKOFF.delay(1, self.jitter.draw());
        let why = why.to_owned();
        let closed = Closed { why, cause, woken: false, probes: 1, probe_at, wake_at: probe_at };
        self.closed.insert(destination.to_owned(), closed);
        self.awaited.remove(destination);
        true
    }

    /// Notes an acknowledgement, and tells whether it opened the destination. Only a probe does:
    /// a full queue's refusals arrive among the acknowledgements of events sent before them.
    pub fn acknowledged(&mut self, destination: &str, probing: bool) -> bool {
        self.timeouts.remove(destination);
        let has_opened = probing && self.closed.remove(destination).is_some();
        if has_opened {
            self.awaited.insert(destination.to_owned());
        }
        has_opened
    }

    /// A probe that was at fault itself says nothing about the destination, so the next may go.
    pub fn probe_rejected(&mut self, destination: &str, now: Instant) {
        if let Some(closed) = self.closed.get_mut(destination) {
            closed.probe_at = now;
            closed.wake_at = now;
        }
    }

    /// Counts an event that got no verdict, and tells whether the destination should now close.
    pub fn count_timeout(&mut self, destination: &str) -> bool {
        if self.timeouts.len() >= MOST_TRACKED {
            self.timeouts.clear();
        }
        let timeouts = self.timeouts.entry(destination.to_owned()).or_default();
        *timeouts = timeouts.saturating_add(1);
        *timeouts >= MOST_TIMEOUTS
    }

    /// A head is about to be held for this destination. It may have opened or been forgotten since
    /// that was decided, and then nothing else would ever wake the head.
    pub fn note_waiting_head(&mut self, destination: &str) {
        if !self.is_closed(destination) {
            self.awaited.insert(destination.to_owned());
        }
    }

    /// A step has found no more heads waiting for this destination.
    pub fn forget(&mut self, destination: &str) {
        self.awaited.remove(destination);
        // If it closed while that step ran, the heads it refused are about to be held. Opening it
        // would wake them all at once to be refused again, without end.
        let Some(closed) = self.closed.get(destination).filter(|closed| closed.woken) else {
            return;
        };
        // Events that timed out wait on timers, not for a wake, so the step has not seen them. Their
        // destination stays closed until those timers have run out, or they would fill the window.
        let timers_have_run_out = closed.wake_at > closed.probe_at + LONGEST_TIMER;
        if closed.cause == Cause::Refusal || timers_have_run_out {
            self.closed.remove(destination);
        }
    }

    pub fn any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.closed.values().map(|closed| closed.wake_at).min()
    }

    /// One head for each closed destination that is due a probe, and about `heads` for open ones.
    pub fn wakes(&mut self, heads: usize, now: Instant) -> Vec<Wake> {
        let due = self.closed.iter_mut().filter(|(_, closed)| closed.wake_at <= now);
        let probes = due.take(MOST_WAKES_IN_A_STEP).map(|(destination, closed)| {
            closed.woken = true;
            closed.wake_at = now + WAKE_AGAIN_AFTER;
            Wake { destination: destination.clone(), heads: 1 }
        });
        let open = self.awaited.len().min(MOST_WAKES_IN_A_STEP).min(heads);
        let awaited = self.awaited.iter().take(open);
        let awaited = awaited.map(|name| Wake { destination: name.clone(), heads: heads / open });
        probes.chain(awaited).collect()
    }
}
