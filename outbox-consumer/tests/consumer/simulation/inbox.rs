//! The inbox's port, with the locks that the SQL one takes, in the same order.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use outbox_core::inbox::{
    Admission, Aggregate, AggregateKey, Begun, Cause, Claim, Deferral, Head, InboxError,
    InboxStore, InboxTransaction, Key, Parked, Parking, Survey, Version,
};
use outbox_core::{Message, Timestamp};
use tokio::time::Instant;

use super::database::{Connection, Line, Lock, Pool, Write};
use super::handler::Fault;
use super::world::World;

const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

impl Line {
    fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }
}

fn due(deferral: &Deferral) -> Option<Instant> {
    deferral.retry_in.map(|wait| Instant::now() + wait)
}

impl World {
    fn park(&mut self, aggregate: &str, event: usize, cause: &Cause) -> Result<Parked, InboxError> {
        let deferral = match cause {
            Cause::NotBegun => None,
            Cause::Deferred(deferral) => Some(deferral),
            Cause::Unhandled => {
                self.events[event].is_kept = true;
                self.tell("kept", event);
                return Ok(Parked::Stored);
            }
        };
        if deferral.is_none() && !self.database.lines.contains_key(aggregate) {
            self.tell("released meanwhile", event);
            return Ok(Parked::NothingAhead);
        } else if self.database.is_parked(event) {
            return Ok(Parked::Stored);
        } else if self.database.markers.contains(&event.to_string()) {
            return Ok(Parked::Duplicate);
        } else if self.events[event].fault == Some(Fault::TooLarge) {
            self.tell("too large to park", event);
            return Err(InboxError::Refused("too large".into()));
        }
        match (self.database.lines.get_mut(aggregate), deferral) {
            (Some(line), _) => {
                line.events.push_back(event);
                self.tell("parked behind", event);
            }
            (None, deferral) => {
                let deferral = deferral.unwrap();
                let line =
                    Line { events: [event].into(), tries: deferral.tries, due: due(deferral) };
                self.database.lines.insert(aggregate.into(), line);
                self.tell(if deferral.retry_in.is_some() { "set aside" } else { "parked" }, event);
                self.check_deferral(event, deferral);
            }
        }
        Ok(Parked::Stored)
    }
}

impl InboxStore for Pool {
    type Connection = Transaction;
    type Outbox = Infallible;
    type Transaction = Transaction;

    fn consumer(&self) -> &str {
        "simulated"
    }

    fn concurrency(&self) -> usize {
        (self.size * 4 / 5).max(1)
    }

    fn aggregate_key(&self, aggregate: Aggregate<'_>) -> AggregateKey {
        AggregateKey(aggregate.id.into())
    }

    async fn check(&self, _: Option<&Infallible>) -> Result<(), InboxError> {
        self.connect().await.end(|_, _| ()).await
    }

    async fn prepare(&self) -> Result<(), InboxError> {
        self.check(None).await
    }

    async fn begin(
        &self,
        claims: &[Claim<'_>],
        idle_timeout: Duration,
    ) -> Result<Begun<Transaction>, InboxError> {
        let connection = self.connect().await;
        for id in BTreeSet::from_iter(claims.iter().map(|claim| claim.key.id())) {
            connection.lock(Lock::Marker(id.into()), idle_timeout).await?;
        }
        let mut admitted = BTreeSet::new();
        let admitting = connection.call(|world| {
            let admit = |Claim { key, aggregate, .. }: &Claim<'_>| {
                if world.database.markers.contains(key.id()) || admitted.contains(key.id()) {
                    Admission::Duplicate
                } else if world.database.lines.contains_key(&aggregate.0) {
                    Admission::BehindParked
                } else {
                    admitted.insert(key.id().to_owned());
                    Admission::First
                }
            };
            claims.iter().map(admit).collect()
        });
        let admissions = admitting.await?;
        let transaction = Transaction { connection, idle_timeout, is_ruined: false };
        if admitted.is_empty() {
            return transaction.roll_back().await.map(|()| Begun { admissions, transaction: None });
        }
        for id in admitted {
            transaction.connection.write(Write::Marker(id)).await?;
        }
        Ok(Begun { admissions, transaction: Some(transaction) })
    }

    async fn park(&self, parking: Parking<'_>) -> Result<Parked, InboxError> {
        let (connection, aggregate, id) =
            (self.connect().await, parking.aggregate.id, parking.id.unwrap());
        connection.lock(Lock::Line(aggregate.into()), SHORT_IDLE_TIMEOUT).await?;
        connection.lock(Lock::Marker(id.into()), SHORT_IDLE_TIMEOUT).await?;
        connection.end(|world, _| world.park(aggregate, id.parse().unwrap(), parking.cause)).await?
    }

    async fn survey(&self, limit: usize) -> Result<Survey, InboxError> {
        let look = |world: &mut World, _| {
            let lines = || world.database.lines.iter();
            let due = lines().filter(|(_, line)| line.is_due()).take(limit);
            Survey {
                due: due.map(|(aggregate, _)| AggregateKey(aggregate.clone())).collect(),
                stuck: lines().filter(|(_, line)| line.due.is_none()).count() as u64,
                oldest: None,
            }
        };
        self.connect().await.end(look).await
    }

    async fn resume(
        &self,
        AggregateKey(aggregate): &AggregateKey,
        idle_timeout: Duration,
    ) -> Result<Option<(Transaction, Head)>, InboxError> {
        let connection = self.connect().await;
        connection.lock(Lock::Line(aggregate.clone()), idle_timeout).await?;
        let read = |world: &mut World| {
            let line = world.database.lines.get(aggregate).filter(|line| line.is_due())?;
            let event = line.events[0];
            let message = Ok(world.message(event));
            let (tries, is_last) = (line.tries, line.events.len() == 1);
            Some(Head { row: event as i64, tries, is_last, was_kept: false, message })
        };
        let Some(head) = connection.call(read).await? else {
            return connection.end(|_, _| None).await;
        };
        connection.write(Write::Unpark(aggregate.clone(), head.row as usize)).await?;
        Ok(Some((Transaction { connection, idle_timeout, is_ruined: false }, head)))
    }

    async fn defer_head(
        &self,
        AggregateKey(aggregate): &AggregateKey,
        row: i64,
        deferral: &Deferral,
    ) -> Result<(), InboxError> {
        let (connection, event) = (self.connect().await, row as usize);
        connection.lock(Lock::Line(aggregate.clone()), SHORT_IDLE_TIMEOUT).await?;
        let record = |world: &mut World, _| {
            let line = world.database.lines.get_mut(aggregate);
            let Some(line) = line.filter(|line| line.events[0] == event) else { return };
            (line.tries, line.due) = (deferral.tries, due(deferral));
            world
                .tell(if deferral.retry_in.is_some() { "set back" } else { "parked again" }, event);
            world.check_deferral(event, deferral);
        };
        connection.end(record).await
    }

    async fn keep_again(&self, _: &AggregateKey, _: i64) -> Result<(), InboxError> {
        unreachable!("no simulated operator retries a kept message")
    }

    async fn clean_up_some(&self) -> Result<bool, InboxError> {
        self.connect().await.end(|_, _| false).await
    }
}

pub struct Transaction {
    pub connection: Connection,
    idle_timeout: Duration,
    /// A handler has ignored an error that ended it.
    pub is_ruined: bool,
}

impl InboxTransaction for Transaction {
    type Connection = Self;
    type Outbox = Infallible;

    fn connection(&mut self) -> &mut Self {
        self
    }

    async fn claim(&mut self, key: Key<'_>, _: Option<Timestamp>) -> Result<bool, InboxError> {
        self.connection.lock(Lock::Marker(key.id().into()), self.idle_timeout).await?;
        let is_new = !self.connection.shared.lock().database.markers.contains(key.id());
        self.connection.write(Write::Marker(key.id().into())).await.map(|()| is_new)
    }

    async fn advance(&mut self, _: &AggregateKey, _: i64) -> Result<Version, InboxError> {
        unreachable!("no simulated event has a version")
    }

    async fn emit(&mut self, outbox: &Infallible, _: Vec<Message>) -> Result<(), InboxError> {
        match *outbox {}
    }

    async fn commit(self) -> Result<(), InboxError> {
        if self.is_ruined {
            return self.roll_back().await.and(Err(InboxError::Refused("cannot commit".into())));
        }
        let (shared, mut has_committed) = (self.connection.shared.clone(), false);
        let committing = self.connection.end(|world, writes| {
            has_committed = true;
            for write in writes {
                match write {
                    Write::Marker(id) => drop(world.database.markers.insert(id)),
                    Write::Effect(event) => world.apply(event),
                    Write::Unpark(aggregate, event) => {
                        world.database.unpark(&aggregate, event);
                        world.tell("applied from the inbox", event);
                    }
                }
            }
        });
        let answer = committing.await;
        if has_committed && answer.is_err() {
            shared.lock().tell("commit unanswered", usize::MAX);
        }
        answer
    }

    async fn roll_back(self) -> Result<(), InboxError> {
        self.connection.end(|_, _| ()).await
    }
}
