use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use outbox_core::{Broker, BrokerError, Incoming, Outcome, Outgoing, Subscriber};
use tokio::sync::watch;

const DOWN: &str = "the in-memory broker is down";

type Judge = Arc<dyn Fn(&Outgoing) -> Option<Outcome> + Send + Sync>;

/// A broker in memory, with faults on demand. Clones share everything.
///
/// It keeps one log for all destinations, and stores every copy that it is sent.
#[derive(Clone, Default)]
pub struct MemoryBroker(watch::Sender<State>);

#[derive(Default)]
struct State {
    log: Vec<Outgoing>,
    groups: HashMap<String, Group>,
    down: bool,
    missing: HashSet<String>,
    max_size: Option<usize>,
    judge: Option<Judge>,
}

#[derive(Default)]
struct Group {
    /// Whether one of its subscribers is receiving. The others stand by.
    taken: bool,
    /// The position in the log at which that subscriber looks next.
    next: usize,
    acknowledged: BTreeSet<usize>,
}

impl MemoryBroker {
    /// An empty broker that takes everything.
    pub fn new() -> Self {
        Self::default()
    }

    /// Everything stored, oldest first, with repeats.
    pub fn messages(&self) -> Vec<Outgoing> {
        self.0.borrow().log.clone()
    }

    /// How many times this event was stored.
    pub fn copies_of(&self, event: &str) -> usize {
        self.0.borrow().log.iter().filter(|stored| stored.envelope.id.as_str() == event).count()
    }

    /// Starts or ends an outage.
    pub fn set_down(&self, down: bool) {
        self.0.send_modify(|state| state.down = down);
    }

    /// Makes `destination` unusable, or usable again.
    pub fn set_missing(&self, destination: &str, missing: bool) {
        self.0.send_modify(|state| {
            match missing {
                true => state.missing.insert(destination.to_owned()),
                false => state.missing.remove(destination),
            };
        });
    }

    /// Rejects bodies of more than `bytes`, or lifts the limit.
    pub fn set_max_size(&self, bytes: Option<usize>) {
        self.0.send_modify(|state| state.max_size = bytes);
    }

    /// Lets `judge` choose the outcome of each message that no other fault stops; `None` leaves it
    /// acknowledged. The message is stored if the outcome is `Acked`, and also if it is `Unknown`,
    /// as when an acknowledgement is lost.
    pub fn decide_with(
        &self,
        judge: impl Fn(&Outgoing) -> Option<Outcome> + Send + Sync + 'static,
    ) {
        self.0.send_modify(|state| state.judge = Some(Arc::new(judge)));
    }

    /// A new member of `group`. A group reads every destination, from the start of the log.
    pub fn subscribe(&self, group: &str) -> MemorySubscriber {
        MemorySubscriber { broker: self.clone(), group: group.to_owned(), active: false }
    }

    /// How many stored messages `group` has not acknowledged.
    pub fn unacknowledged(&self, group: &str) -> usize {
        let state = self.0.borrow();
        state.log.len() - state.groups.get(group).map_or(0, |group| group.acknowledged.len())
    }

    /// Forgets what `group` has acknowledged, so that it receives everything again.
    pub fn redeliver(&self, group: &str) {
        self.change(group, |group| (group.next, group.acknowledged) = (0, BTreeSet::new()));
    }

    fn change(&self, group: &str, change: impl FnOnce(&mut Group)) {
        self.0.send_modify(|state| change(state.groups.entry(group.to_owned()).or_default()));
    }
}

impl fmt::Debug for MemoryBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stored = self.0.borrow().log.len();
        f.debug_struct("MemoryBroker").field("stored", &stored).finish_non_exhaustive()
    }
}

impl State {
    fn fault(&self, message: &Outgoing) -> Option<Outcome> {
        let (destination, size) = (&message.destination, message.body().len());
        if self.down {
            Some(Outcome::Unknown(DOWN.into()))
        } else if let Err(invalid) = message.envelope.validate() {
            Some(Outcome::Rejected { permanent: true, why: invalid.to_string() })
        } else if self.missing.contains(destination) {
            Some(Outcome::Unusable(format!("the destination {destination:?} does not exist")))
        } else {
            let limit = self.max_size.filter(|limit| size > *limit)?;
            let why = format!("the body takes {size} bytes and the broker's limit is {limit}");
            Some(Outcome::Rejected { permanent: true, why })
        }
    }
}

impl Broker for MemoryBroker {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        if let Some(fault) = self.0.borrow().fault(message) {
            return fault;
        }
        // The judge runs outside the lock, so that it may call this broker.
        let judge = self.0.borrow().judge.clone();
        let outcome = judge.and_then(|judge| judge(message)).unwrap_or(Outcome::Acked);
        if matches!(outcome, Outcome::Acked | Outcome::Unknown(_)) {
            self.0.send_modify(|state| state.log.push(message.clone()));
        }
        outcome
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        if self.0.borrow().down { Err(BrokerError::Unavailable(DOWN.into())) } else { Ok(()) }
    }
}

/// A member of a [`MemoryBroker`]'s group. One member receives until it is closed or dropped.
#[derive(Debug)]
pub struct MemorySubscriber {
    broker: MemoryBroker,
    group: String,
    active: bool,
}

impl MemorySubscriber {
    fn take(&mut self, state: &mut State) -> Result<Option<(usize, Incoming)>, BrokerError> {
        if state.down {
            return Err(BrokerError::Unavailable(DOWN.into()));
        }
        let group = state.groups.entry(self.group.clone()).or_default();
        if !group.taken {
            (group.taken, group.next, self.active) = (true, 0, true);
        }
        if !self.active {
            return Ok(None);
        }
        let position = (group.next..state.log.len()).find(|at| !group.acknowledged.contains(at));
        group.next = position.map_or(state.log.len(), |at| at + 1);
        Ok(position.map(|at| (at, Incoming::from(&state.log[at]))))
    }
}

impl Subscriber for MemorySubscriber {
    /// The message's position in [`MemoryBroker::messages`].
    type Receipt = usize;

    async fn receive(&mut self) -> Result<(usize, Incoming), BrokerError> {
        let shared = self.broker.0.clone();
        // Subscribed before looking, so that a publish in between still wakes us.
        let mut changes = shared.subscribe();
        loop {
            let mut taken = Ok(None);
            shared.send_if_modified(|state| {
                taken = self.take(state);
                false
            });
            if let Some(delivery) = taken? {
                return Ok(delivery);
            }
            let _ = changes.changed().await;
        }
    }

    fn acknowledge(&mut self, position: usize) {
        self.broker.change(&self.group, |group| {
            group.acknowledged.insert(position);
        });
    }

    async fn close(self) {}
}

impl Drop for MemorySubscriber {
    fn drop(&mut self) {
        if self.active {
            self.broker.change(&self.group, |group| group.taken = false);
        }
    }
}
