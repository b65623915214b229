//! A lease, and what its steps remember for each other.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use outbox_core::scan::Scan;

use super::held_runs::HeldShare;
use super::stranded::Patrol;
use crate::Dialect;
use crate::database::session::Prepared;

/// A relay's right to work on some lanes of a [`SqlStore`](crate::SqlStore).
#[derive(Debug)]
pub struct Lease {
    pub(super) lanes: Lanes,
    /// A fetch may have to write too. On a slow link, it and a write would time each other out if
    /// they waited for the database's lock instead.
    pub(super) turn_to_write: futures_util::lock::Mutex<()>,
    /// The connection that one poll keeps for the next. Any other step gives it back before it takes
    /// one of its own, since the pool may have no other.
    pub(super) poller: futures_util::lock::Mutex<Option<Prepared>>,
    began: Instant,
    /// A fetch and a write use it side by side, so it is never locked while they wait.
    memory: Mutex<Memory>,
}

/// What stays the same for as long as a lease lasts.
#[derive(Debug)]
pub(super) struct Lanes {
    pub numbers: Vec<i64>,
    /// Matches each of their rows while it is ours.
    pub is_ours: String,
    /// Matches a row `o` of an aggregate in one of them.
    pub in_our_lanes: String,
    /// The outbox has no other lane.
    pub are_all: bool,
}

#[derive(Debug)]
pub(super) struct Memory {
    pub scan: Scan,
    /// The mean size of the pending events that were last read.
    pub usual_size: usize,
    pub held_share: HeldShare,
    pub patrol: Patrol,
    /// How often rows have been held under this lease, or been found held.
    pub holds: u64,
    /// What that count was when a fetch that began then found the held table empty.
    pub holds_when_empty: Option<u64>,
}

impl Memory {
    /// Only a lease's owner holds rows of its lanes, so an empty table stays so until it does.
    pub fn nothing_is_held(&self) -> bool {
        self.holds_when_empty == Some(self.holds)
    }
}

impl Lease {
    pub(super) fn new(lanes: Lanes, dialect: Dialect) -> Self {
        let scan = match dialect {
            Dialect::Postgres => Scan::with_floor(Duration::ZERO),
            Dialect::MySql | Dialect::Sqlite => Scan::default(),
        };
        let memory = Memory {
            scan,
            usual_size: 0,
            held_share: HeldShare::default(),
            patrol: Patrol::new(),
            holds: 0,
            holds_when_empty: None,
        };
        Self {
            lanes,
            turn_to_write: Default::default(),
            poller: Default::default(),
            began: Instant::now(),
            memory: Mutex::new(memory),
        }
    }

    pub(super) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
