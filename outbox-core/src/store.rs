//! The port through which a relay reads and settles events, and the values that cross it.
//!
//! Aggregates hash to *lanes*. A relay has one lease on all of its lanes, and works on them in
//! *steps*, each a [`Fetch`] or a [`Write`].
//!
//! Events wait in two places: *pending*, where writers put them, and *held*, where a stuck or hot
//! aggregate's events queue behind its *head*. An aggregate's held events always come before its
//! pending ones.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::{Envelope, EventId, IdSet, InvalidEvent};

/// A row's position in the outbox. Ids are taken at insert, so a lower one may commit later.
pub type RowId = i64;

/// Where events wait. Any call may be dropped halfway, and must leave nothing locked.
pub trait Store: Send + Sync {
    /// A relay's lanes: their fence, and whatever the store remembers between steps.
    type Lease: Send + Sync + 'static;

    /// Checks that a relay could work: the schema is right and the grants are there. A relay calls
    /// it before it first asks for lanes, and again after a step has failed as misconfigured.
    fn check(&self) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Reports a relay alive. If it is working on no lane, this leases it up to its [`fair_share`]:
    /// first the lanes that it still owns, whose surplus it frees, and then free ones.
    ///
    /// A lane is free if it has no owner, or its lease has lapsed. Each lease has a fence that its
    /// lanes never had before. It stays good, even once lapsed, until one of them changes hands.
    fn lease_lanes(
        &self,
        request: &LeaseRequest,
    ) -> impl Future<Output = Result<LeaseGrant<Self::Lease>, StoreError>> + Send;

    /// Reads events, if the lease is good. After an error of this or of a write, the lease must not
    /// be used for another step.
    ///
    /// A lease has one fetch at a time. A write may run beside it, unless that holds events.
    fn fetch(
        &self,
        lease: &Self::Lease,
        fetch: &Fetch,
    ) -> impl Future<Output = Result<Batch, StepError>> + Send;

    /// Renews, settles, holds and wakes, in that order, in one transaction under a lock on the
    /// lease. A lease has one write at a time.
    fn write(
        &self,
        lease: &Self::Lease,
        write: &Write,
    ) -> impl Future<Output = Result<Written, StepError>> + Send;

    /// Frees the lease's lanes at once, but for those that have changed hands.
    fn release(&self, lease: &Self::Lease) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Withdraws a relay from the sharing of lanes, and frees any it still owns.
    fn leave(&self, relay: &str) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Removes a little expired history, and returns how long to rest before the next call. The
    /// store remembers how far it has got.
    ///
    /// One relay at a time calls it, beside its lanes. It never removes an unsettled event.
    fn purge_history(&self) -> impl Future<Output = Result<Duration, StoreError>> + Send {
        async { Ok(Duration::from_secs(3600)) }
    }
}

/// A relay's heartbeat and request for lanes.
#[derive(Clone, Debug)]
pub struct LeaseRequest {
    /// Names the relay. No two running relays share a name.
    pub relay: String,
    /// How long the heartbeat and each lease last, by the database's clock.
    pub ttl: Duration,
    /// The lanes it is working on.
    pub working: Vec<u32>,
}

/// The answer to a [`LeaseRequest`].
#[derive(Debug)]
pub struct LeaseGrant<L> {
    /// The lease that it has just been given.
    pub acquired: Option<Acquired<L>>,
    /// How many lanes it should work on.
    pub share: usize,
    /// It is working on more lanes than its share, or on fewer while others are free. So it should
    /// finish its work, and ask again with no lane listed.
    pub should_rebalance: bool,
}

/// A new lease.
#[derive(Debug)]
pub struct Acquired<L> {
    /// Its lanes' numbers, from 0, in ascending order. There is at least one.
    pub lanes: Vec<u32>,
    /// The right to work on them.
    pub lease: L,
    /// The outbox's CloudEvents `source`.
    pub source: Arc<str>,
    /// The destinations that held events are waiting for.
    pub awaited: Vec<String>,
}

/// How many of `lanes` the relay `me` should own, given each live relay's name and lane count.
///
/// Shares differ by at most one, and the larger ones go to those who already own more, so lanes
/// move as little as they can.
pub fn fair_share(lanes: usize, me: &str, relays: &[(&str, usize)]) -> usize {
    let mine = relays.iter().find(|(name, _)| *name == me).map_or(0, |(_, owned)| *owned);
    let others = || relays.iter().filter(|(name, _)| *name != me);
    let rank = others().filter(|&&(name, owned)| (owned, me) > (mine, name)).count();
    let count = others().count() + 1;
    // Anyone may take one free lane: the relay ranked first may have just died.
    (lanes / count + usize::from(rank < lanes % count)).max(1)
}

/// A step that reads events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    /// Rows that the relay has, or is settling. The fetch skips them, and skips every held row whose
    /// head is among them.
    pub in_memory: IdSet,
    /// How much to fetch.
    pub room: Room,
    /// What it may leave out to save time.
    pub kind: FetchKind,
}

/// How much a [`Fetch`] must look at. A store may treat each one as thorough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchKind {
    /// It leaves nothing out.
    Thorough,
    /// Another fetch follows soon, so it may leave scheduled events that are due.
    Quick,
    /// Likewise, and events come so steadily that the next step follows within milliseconds. The
    /// store may keep a connection until a step of another kind, which comes within 200 ms. If it
    /// finds no event, it need not check the lease.
    Poll,
}

/// A step that records what has become of events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Write {
    /// Makes the lease last this long from now.
    pub renew: Option<Duration>,
    /// Acknowledged events, pending or held. Settling a head makes the lowest id behind it the
    /// head, due at once. Rows that are gone, or that are another lane's, are passed over. One that
    /// would stay as it is must fail the step, or it would be sent again and again.
    pub settle: Vec<RowKey>,
    /// Aggregates to hold.
    pub hold: Vec<Hold>,
    /// The size of their events. Plain SQL can write one far over the limit, which is slow to move.
    pub held_bytes: usize,
    /// Heads to make due because their destination may be usable again.
    pub wake: Vec<Wake>,
}

/// What a [`Write`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// The woken destinations for which fewer heads were waiting than it asked for.
    pub unawaited: Vec<String>,
    /// The events that the store itself has held as dead, because it cannot move them.
    pub died: Vec<Died>,
}

/// Names a row beyond doubt: after a failover, another event may have the same row id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowKey {
    /// The row.
    pub row: RowId,
    /// The event it held when it was fetched.
    pub event: EventId,
}

/// Moves an aggregate's events to the held table, where some of them may already be.
///
/// If the aggregate then has no head, its lowest id becomes the head, due at once. `setback`
/// applies only if the first of `rows` is the head: an operator may have discarded it meanwhile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// Every row of the aggregate that the relay has and has not settled, first in line first.
    pub rows: Vec<RowId>,
    /// What stopped the first of them. `None` if the aggregate is only hot.
    pub setback: Option<Setback>,
}

/// Why a head waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Setback {
    /// What it waits for.
    pub until: Until,
    /// Its failures so far.
    pub failures: Failures,
    /// The latest cause, for operators.
    pub error: String,
}

/// What a head waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Until {
    /// Time to pass.
    After(Duration),
    /// A [`Wake`] for this destination.
    DestinationOpens(String),
    /// A person: the event is dead.
    OperatorActs,
    /// Nothing: it is discarded to history, and the next event becomes the head.
    Skipped,
}

/// How often an event has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Failures {
    /// Failed publishes of any kind.
    pub attempts: u32,
    /// Those that were the event's own fault. Only these lead to its death.
    pub rejections: u32,
}

/// Makes due the lease's heads that have waited longest for a destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wake {
    /// The destination.
    pub destination: String,
    /// The most heads to wake.
    pub heads: usize,
}

/// The bounds of a fetch. Its last row may run over `bytes`, so that any row can be fetched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// The most rows, and at least one.
    pub rows: usize,
    /// The most bytes of payload and headers.
    pub bytes: usize,
    /// The most held rows of one aggregate.
    pub run: usize,
}

/// What a [`Fetch`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    /// Events to publish, each aggregate's in order: pending rows from the lowest id, and due
    /// heads with the rows behind them. A pending row is never returned while its aggregate is
    /// held or its `deliver_at` is ahead: the store moves it to where it waits.
    pub rows: Vec<Fetched>,
    /// Another fetch would find more at once.
    pub more: bool,
    /// An operator has paused publishing, so nothing was fetched.
    pub paused: bool,
    /// The events that the store itself has held as dead, because it cannot move them.
    pub died: Vec<Died>,
}

/// An event that a store has held as dead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Died {
    /// The event, without its payload and headers.
    pub event: Envelope,
    /// Why.
    pub setback: Setback,
}

/// An event that was fetched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fetched {
    /// Its row.
    pub row: RowId,
    /// The event, or as much of it as could be read.
    pub envelope: Envelope,
    /// Why it can never be sent, if so.
    pub defect: Option<InvalidEvent>,
    /// Its bytes of payload and headers.
    pub size: usize,
    /// Its failures so far.
    pub failures: Failures,
    /// Whether it was read from the held table.
    pub held: bool,
}

/// Why a step failed. Either way the relay forgets what it has fetched, and needs a new lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepError {
    /// The lease is no longer good, or the table is no longer what the lease remembers.
    Fenced,
    /// The step may or may not have taken effect.
    Store(StoreError),
}

impl From<StoreError> for StepError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fenced => f.write_str("the lease is no longer good"),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for StepError {}

/// Why a store cannot be used. The text says what to do, and quotes no secret or payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreError {
    /// It does not answer, or gave up on the call. Waiting may help.
    Unavailable(String),
    /// A URL, credential, grant or the schema is wrong. Waiting does not help.
    Misconfigured(String),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unavailable(why) | Self::Misconfigured(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for StoreError {}

#[cfg(test)]
mod tests {
    use super::fair_share;

    #[test]
    fn shares_differ_by_at_most_one_and_favour_the_current_owner() {
        let relays = [("a", 0), ("b", 4), ("c", 0)];
        assert_eq!(["a", "b", "c"].map(|me| fair_share(4, me, &relays)), [1, 2, 1]);
        assert_eq!(["a", "b", "c"].map(|me| fair_share(5, me, &relays)), [2, 2, 1]);
        assert_eq!(fair_share(4, "new", &[("b", 4)]), 2);
    }

    #[test]
    fn any_standby_may_take_the_only_lane() {
        assert_eq!(fair_share(1, "z", &[("a", 0), ("z", 0)]), 1);
    }
}
