//! One queue with one active member, which can be replaced while it still holds messages.

use std::sync::Arc;

use outbox_core::{BrokerError, Incoming, Payload, Subscriber};
use tokio::sync::Notify;

use super::handler::Fault;
use super::world::{Shared, World};

#[derive(Default)]
pub struct Broker {
    /// Each copy's event, and whether it is acknowledged.
    log: Vec<(usize, bool)>,
    pub active: Option<usize>,
    next: usize,
    pub is_down: bool,
    changed: Arc<Notify>,
}

impl Broker {
    pub fn store(&mut self, event: usize) {
        self.log.push((event, false));
        self.changed.notify_waiters();
    }

    /// Gives whoever asks next all that is not acknowledged.
    pub fn reassign(&mut self) {
        self.active = None;
        self.changed.notify_waiters();
    }

    /// Forgets the acknowledgements of the latest copies.
    pub fn rewind(&mut self, copies: usize) {
        self.log.iter_mut().rev().take(copies).for_each(|(_, done)| *done = false);
        self.reassign();
    }

    pub fn is_unacknowledged(&self, event: usize) -> bool {
        self.log.contains(&(event, false))
    }
}

impl World {
    pub fn message(&self, event: usize) -> Incoming {
        let record = &self.events[event];
        let event_type = if record.fault == Some(Fault::Unhandled) { "other" } else { "numbered" };
        Incoming {
            key: Some(record.aggregate.to_string()),
            attributes: vec![("id".into(), event.to_string()), ("type".into(), event_type.into())],
            body: Payload::Bytes(event.to_string().into()),
            ..Incoming::default()
        }
    }
}

pub struct Member {
    pub shared: Shared,
    pub instance: usize,
}

impl Member {
    fn take(&self) -> Result<Option<(usize, Incoming)>, BrokerError> {
        let world = &mut *self.shared.lock();
        let broker = &mut world.broker;
        if broker.is_down {
            return Err(BrokerError::Unavailable("down".into()));
        }
        if world.frozen.contains(&self.instance) {
            return Ok(None);
        }
        if broker.active.is_none() {
            (broker.active, broker.next) = (Some(self.instance), 0);
        }
        let found = (broker.next..broker.log.len()).find(|&at| !broker.log[at].1);
        let Some(at) = found.filter(|_| broker.active == Some(self.instance)) else {
            return Ok(None);
        };
        broker.next = at + 1;
        let event = broker.log[at].0;
        Ok(Some((at, world.message(event))))
    }
}

impl Subscriber for Member {
    type Receipt = usize;

    async fn receive(&mut self) -> Result<(usize, Incoming), BrokerError> {
        let changed = self.shared.lock().broker.changed.clone();
        loop {
            match self.take()? {
                Some(delivery) => return Ok(delivery),
                None => changed.notified().await,
            }
        }
    }

    fn acknowledge(&mut self, at: usize) {
        let mut world = self.shared.lock();
        let event = world.broker.log[at].0;
        world.check_acknowledged(event);
        if !world.loses() && !world.frozen.contains(&self.instance) {
            world.broker.log[at].1 = true;
        }
    }

    async fn close(self) {}
}

impl Drop for Member {
    fn drop(&mut self) {
        let broker = &mut self.shared.lock().broker;
        if broker.active == Some(self.instance) {
            broker.reassign();
        }
    }
}
