//! Who owns which lane.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use outbox_core::Timestamp;
use outbox_core::store::{LeaseRequest, fair_share};

use super::later;
use super::tables::Aggregate;

/// A lane of a [`MemoryStore`](super::MemoryStore), leased to a relay.
#[derive(Debug)]
pub struct MemoryLease {
    pub(super) lane: Lane,
    fence: u64,
    ttl: Duration,
    /// Pending rows took all the room of the last fetch, so due heads get all of the next.
    pub(super) heads_go_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Lane {
    pub number: u32,
    of: u32,
}

impl Lane {
    pub fn carries(self, aggregate: &Aggregate) -> bool {
        self.of == 1 || {
            let mut hasher = DefaultHasher::new();
            aggregate.hash(&mut hasher);
            hasher.finish() % u64::from(self.of) == u64::from(self.number)
        }
    }
}

struct Owner {
    relay: String,
    fence: u64,
    until: Timestamp,
}

pub(super) struct Lanes {
    count: u32,
    last_fence: u64,
    owners: BTreeMap<u32, Owner>,
    /// When each relay's heartbeat runs out.
    relays: BTreeMap<String, Timestamp>,
}

impl Lanes {
    pub fn new() -> Self {
        Self { count: 1, last_fence: 0, owners: BTreeMap::new(), relays: BTreeMap::new() }
    }

    pub fn resize(&mut self, count: u32) {
        if count != self.count {
            self.count = count;
            self.owners.clear();
        }
    }

    /// The new leases, and the relay's share.
    pub fn lease_lanes(
        &mut self,
        request: &LeaseRequest,
        now: Timestamp,
    ) -> (Vec<MemoryLease>, usize) {
        let LeaseRequest { relay, ttl, working } = request;
        let until = later(now, *ttl);
        self.relays.retain(|_, until| *until > now);
        self.relays.insert(relay.clone(), until);
        self.owners.retain(|lane, owner| owner.relay != *relay || working.contains(lane));

        let owned = |relay: &str| {
            self.owners.values().filter(|owner| owner.relay == relay && owner.until > now).count()
        };
        let relays: Vec<_> = self.relays.keys().map(|name| (name.as_str(), owned(name))).collect();
        let share = fair_share(self.count as usize, relay, &relays);
        let free: Vec<u32> = (0..self.count)
            .filter(|lane| self.owners.get(lane).is_none_or(|owner| owner.until <= now))
            // A second lease on a lane it still works on would give the relay that lane twice.
            .filter(|lane| !working.contains(lane))
            .take(share.saturating_sub(owned(relay)))
            .collect();

        let leases = free.into_iter().map(|number| {
            self.last_fence += 1;
            let (lane, fence) = (Lane { number, of: self.count }, self.last_fence);
            self.owners.insert(number, Owner { relay: relay.clone(), fence, until });
            MemoryLease { lane, fence, ttl: *ttl, heads_go_first: false }
        });
        (leases.collect(), share)
    }

    /// A lapsed lease stays good until someone takes the lane.
    pub fn honours(&self, lease: &MemoryLease) -> bool {
        self.owners.get(&lease.lane.number).is_some_and(|owner| owner.fence == lease.fence)
    }

    pub fn renew(&mut self, lease: &MemoryLease, now: Timestamp) {
        if let Some(owner) = self.owners.get_mut(&lease.lane.number) {
            owner.until = later(now, lease.ttl);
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
