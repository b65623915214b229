//! A server with transactions and locks, and connections to it that can close or go silent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::inbox::{InboxError, Tries};
use outbox_testkit::Outage;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use super::world::{Shared, World};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    Marker(String),
    Line(String),
}

/// An aggregate's parked events. It is never empty.
pub struct Line {
    pub events: VecDeque<usize>,
    pub tries: Tries,
    pub due: Option<Instant>,
}

/// What takes effect when its transaction commits.
pub enum Write {
    Marker(String),
    Effect(usize),
    Unpark(String, usize),
}

#[derive(Default)]
struct Session {
    instance: usize,
    /// How long it may be idle in its transaction, and since when it is.
    idle_timeout: Option<(Duration, Instant)>,
    writes: Vec<Write>,
}

#[derive(Default)]
pub struct Database {
    pub markers: BTreeSet<String>,
    pub lines: BTreeMap<String, Line>,
    pub locks: BTreeMap<Lock, u64>,
    sessions: BTreeMap<u64, Session>,
    /// Connections over which nothing will ever pass again, not even their closing.
    silent: BTreeSet<u64>,
    /// Each instance's idle connections, oldest first.
    idle: BTreeMap<usize, VecDeque<u64>>,
    outage: Option<(Outage, Instant)>,
    opened: u64,
}

impl Database {
    pub fn is_parked(&self, event: usize) -> bool {
        self.lines.values().any(|line| line.events.contains(&event))
    }

    /// If it was the head, the next becomes due.
    pub fn unpark(&mut self, aggregate: &str, event: usize) {
        let line = self.lines.get_mut(aggregate).unwrap();
        if line.events[0] == event {
            (line.tries, line.due) = (Default::default(), Some(Instant::now()));
        }
        line.events.retain(|&it| it != event);
        self.lines.retain(|_, line| !line.events.is_empty());
    }

    pub fn silence(&mut self, instances: impl Fn(usize) -> bool) {
        let struck = self.sessions.iter().filter(|(_, session)| instances(session.instance));
        self.silent.extend(struck.map(|(&id, _)| id));
    }

    /// Ends a transaction, and returns what it would write.
    fn release(&mut self, id: u64) -> Vec<Write> {
        self.locks.retain(|_, holder| *holder != id);
        let Some(session) = self.sessions.get_mut(&id) else { return Vec::new() };
        session.idle_timeout = None;
        std::mem::take(&mut session.writes)
    }

    fn close(&mut self, id: u64) {
        self.release(id);
        self.sessions.remove(&id);
    }
}

impl World {
    pub fn expire_sessions(&mut self) {
        let sessions = &self.database.sessions;
        let is_over =
            |id: &u64| sessions[id].idle_timeout.is_some_and(|(most, at)| at.elapsed() > most);
        for id in BTreeSet::from_iter(self.database.locks.values().copied().filter(is_over)) {
            self.database.close(id);
            self.tell("session expired", usize::MAX);
        }
    }
}

impl Shared {
    pub async fn interrupt(self, outage: Outage, spell: Duration) {
        {
            let database = &mut self.lock().database;
            database.outage = Some((outage, Instant::now() + spell));
            match outage {
                Outage::Silent => database.silence(|_| true),
                Outage::Cut => {
                    database.sessions.clear();
                    database.locks.clear();
                }
            }
        }
        sleep(spell).await;
    }

    pub fn end_outage(&self) {
        self.lock().database.outage = None;
    }
}

pub struct Pool {
    pub shared: Shared,
    pub instance: usize,
    pub size: usize,
    pub permits: Arc<Semaphore>,
}

impl Pool {
    pub async fn connect(&self) -> Connection {
        let _permit = self.permits.clone().acquire_owned().await.unwrap();
        let (world, instance) = (&mut *self.shared.lock(), self.instance);
        let database = &mut world.database;
        let id = database.idle.entry(instance).or_default().pop_front().unwrap_or_else(|| {
            database.opened += 1;
            let outage = database.outage.filter(|(_, end)| Instant::now() < *end).map(|it| it.0);
            if outage == Some(Outage::Silent) || world.frozen.contains(&instance) {
                database.silent.insert(database.opened);
            } else if outage.is_none() {
                database
                    .sessions
                    .insert(database.opened, Session { instance, ..Default::default() });
            }
            database.opened
        });
        Connection { shared: self.shared.clone(), id, instance, is_reusable: false, _permit }
    }
}

/// Dropping it closes it, unless it has just ended its transaction.
pub struct Connection {
    pub shared: Shared,
    id: u64,
    instance: usize,
    is_reusable: bool,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    /// One way of a round trip.
    async fn travel(&self) -> Result<(), InboxError> {
        sleep(self.shared.millis(1..4)).await;
        if self.shared.lock().database.silent.contains(&self.id) {
            return pending().await;
        }
        let mut world = self.shared.lock();
        world.expire_sessions();
        if world.loses() {
            world.database.close(self.id);
        }
        let session = world.database.sessions.get_mut(&self.id);
        let session = session.ok_or_else(|| InboxError::Unavailable("connection lost".into()))?;
        session.idle_timeout = session.idle_timeout.map(|(most, _)| (most, Instant::now()));
        Ok(())
    }

    /// An error does not tell whether the server has acted.
    pub async fn call<T>(&self, act: impl FnOnce(&mut World) -> T) -> Result<T, InboxError> {
        self.travel().await?;
        let answer = act(&mut self.shared.lock());
        self.travel().await.map(|()| answer)
    }

    fn session<'a>(&self, world: &'a mut World) -> &'a mut Session {
        world.database.sessions.get_mut(&self.id).unwrap()
    }

    /// Waits for a lock, which lasts until the transaction ends or is idle for `idle_timeout`.
    pub async fn lock(&self, lock: Lock, idle_timeout: Duration) -> Result<(), InboxError> {
        let take = |world: &mut World| {
            self.session(world).idle_timeout = Some((idle_timeout, Instant::now()));
            *world.database.locks.entry(lock.clone()).or_insert(self.id) == self.id
        };
        while !self.call(take).await? {
            self.shared.lock().tell("lock waited for", usize::MAX);
            sleep(self.shared.millis(0..400)).await;
        }
        Ok(())
    }

    pub async fn write(&self, write: Write) -> Result<(), InboxError> {
        self.call(|world| self.session(world).writes.push(write)).await
    }

    /// Ends the transaction, in one step with `act`, which is given its writes.
    pub async fn end<T>(
        mut self,
        act: impl FnOnce(&mut World, Vec<Write>) -> T,
    ) -> Result<T, InboxError> {
        let ending = self.call(|world| {
            let writes = world.database.release(self.id);
            act(world, writes)
        });
        let ended = ending.await;
        self.is_reusable = ended.is_ok();
        ended
    }

    pub fn hang_up(&self) {
        let database = &mut self.shared.lock().database;
        if !database.silent.contains(&self.id) {
            database.close(self.id);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        match self.is_reusable {
            true => self
                .shared
                .lock()
                .database
                .idle
                .entry(self.instance)
                .or_default()
                .push_back(self.id),
            false => self.hang_up(),
        }
    }
}
