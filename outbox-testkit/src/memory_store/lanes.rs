//! Who owns which lane.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use outbox_core::Timestamp;
use outbox_core::scan::Scan;
use outbox_core::store::{LeaseRequest, fair_share};

use super::tables::Aggregate;
use super::{later, since_the_epoch};

/// Lanes of a [`MemoryStore`](super::MemoryStore), leased to a relay.
#[derive(Debug)]
pub struct MemoryLease {
    pub(super) lanes: Lanes,
    fence: u64,
    pub(super) memory: Mutex<Memory>,
}

#[derive(Debug)]
pub(super) struct Memory {
    pub scan: Scan,
    /// Pending rows took all the room of the last fetch, so due heads get all of the next.
    pub heads_go_first: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Lanes {
    pub numbers: Vec<u32>,
    of: u32,
}

impl Lanes {
    pub fn carries(&self, aggregate: &Aggregate) -> bool {
        self.numbers.len() == self.of as usize || {
            let mut hasher = DefaultHasher::new();
            aggregate.hash(&mut hasher);
            self.numbers.contains(&((hasher.finish() % u64::from(self.of)) as u32))
        }
    }
}

/// What a request for lanes leads to.
pub(super) struct Grant {
    pub lease: Option<MemoryLease>,
    pub share: usize,
    pub should_rebalance: bool,
}

struct Owner {
    relay: String,
    fence: u64,
    until: Timestamp,
}

pub(super) struct Ownership {
    count: u32,
    last_fence: u64,
    owners: BTreeMap<u32, Owner>,
    /// When each relay's heartbeat runs out.
    relays: BTreeMap<String, Timestamp>,
}

impl Ownership {
    pub fn new() -> Self {
        Self { count: 1, last_fence: 0, owners: BTreeMap::new(), relays: BTreeMap::new() }
    }

    pub fn resize(&mut self, count: u32) {
        if count != self.count {
            self.count = count;
            self.owners.clear();
        }
    }

    pub fn lease_lanes(&mut self, request: &LeaseRequest, now: Timestamp) -> Grant {
        let LeaseRequest { relay, ttl, working } = request;
        let until = later(now, *ttl);
        self.relays.retain(|_, until| *until > now);
        self.relays.insert(relay.clone(), until);

        let owned = |relay: &str| {
            self.owners.values().filter(|owner| owner.relay == relay && owner.until > now).count()
        };
        let relays: Vec<_> = self.relays.keys().map(|name| (name.as_str(), owned(name))).collect();
        let share = fair_share(self.count as usize, relay, &relays);
        let is_own = |lane: &u32| self.owners.get(lane).is_some_and(|owner| owner.relay == *relay);
        let is_free = |lane: &u32| self.owners.get(lane).is_none_or(|owner| owner.until <= now);
        let mut numbers = Vec::from_iter((0..self.count).filter(|lane| !working.contains(lane)));
        numbers.retain(|lane| is_own(lane) || is_free(lane));
        numbers.sort_by_key(|lane| !is_own(lane));
        numbers.truncate(share.saturating_sub(working.len()));
        numbers.sort();
        if !working.is_empty() {
            let should_rebalance = working.len() > share || !numbers.is_empty();
            return Grant { lease: None, share, should_rebalance };
        }

        self.owners.retain(|_, owner| owner.relay != *relay);
        self.last_fence += 1;
        let fence = self.last_fence;
        for lane in &numbers {
            self.owners.insert(*lane, Owner { relay: relay.clone(), fence, until });
        }
        let memory = Memory { scan: Scan::with_floor(since_the_epoch(now)), heads_go_first: false };
        let lease = (!numbers.is_empty()).then(|| MemoryLease {
            lanes: Lanes { numbers, of: self.count },
            fence,
            memory: Mutex::new(memory),
        });
        Grant { lease, share, should_rebalance: false }
    }

    /// A lapsed lease stays good until someone takes one of its lanes.
    pub fn honours(&self, lease: &MemoryLease) -> bool {
        let is_ours = |lane| self.owners.get(lane).is_some_and(|owner| owner.fence == lease.fence);
        lease.lanes.numbers.iter().all(is_ours)
    }

    pub fn renew(&mut self, lease: &MemoryLease, until: Timestamp) {
        for owner in self.owners.values_mut().filter(|owner| owner.fence == lease.fence) {
            owner.until = until;
        }
    }

    pub fn release(&mut self, lease: &MemoryLease) {
        self.owners.retain(|_, owner| owner.fence != lease.fence);
    }

    pub fn leave(&mut self, relay: &str) {
        self.relays.remove(relay);
        self.owners.retain(|_, owner| owner.relay != relay);
    }
}
