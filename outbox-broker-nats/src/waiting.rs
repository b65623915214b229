//! The requests that await an answer on one connection, and when to give each up.
//!
//! A connection carries requests one after another, so a fixed timeout would fail healthy ones on a
//! slow link. A request's timeout therefore starts again whenever an older one is answered. Answers
//! to newer ones restart it only once, or a busy stream would hide one that never answers.

use std::collections::BTreeMap;
use std::time::Duration;

use outbox_core::limits::transfer_time;
use tokio::time::Instant;

pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Holds a `T` for each request. Requests are numbered in the order in which they are sent.
pub(crate) struct Waiting<T> {
    requests: BTreeMap<u64, Request<T>>,
    next_number: u64,
    /// All requests below this number have reached the server, since it answered the last of them.
    first_in_transit: u64,
}

struct Request<T> {
    /// When its timeout last started. Only the oldest request's is up to date: each one that ends
    /// updates the next, so that an answer need not touch them all.
    since: Instant,
    /// What has yet to cross the link for it.
    bytes: usize,
    caller: T,
}

pub(crate) enum Overdue<T> {
    /// The server answers newer requests, but not this one.
    Request(T),
    /// The server answers nothing.
    Connection,
}

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self { requests: BTreeMap::new(), next_number: 0, first_in_transit: 0 }
    }
}

impl<T> Waiting<T> {
    /// The number that [`add`](Self::add) gives next.
    pub fn next_number(&self) -> u64 {
        self.next_number
    }

    pub fn add(&mut self, caller: T, bytes: usize) -> u64 {
        let number = self.next_number;
        self.next_number += 1;
        self.requests.insert(number, Request { since: Instant::now(), bytes, caller });
        number
    }

    /// Notes an answer, and takes its request if that is still waiting.
    pub fn answer(&mut self, number: u64, now: Instant) -> Option<T> {
        if (self.first_in_transit..self.next_number).contains(&number) {
            if number > self.first_in_transit {
                for (_, overtaken) in self.requests.range_mut(self.first_in_transit..number) {
                    overtaken.since = now;
                    overtaken.bytes = 0;
                }
            }
            self.first_in_transit = number + 1;
        }
        let answered = self.requests.remove(&number)?;
        self.restart_next(number, now);
        Some(answered.caller)
    }

    /// Takes a request that will get no answer.
    pub fn remove(&mut self, number: u64) -> Option<T> {
        let removed = self.requests.remove(&number)?;
        self.restart_next(number, removed.since);
        Some(removed.caller)
    }

    pub fn remove_all(&mut self, which: impl Fn(&T) -> bool) -> Vec<T> {
        let chosen = self.requests.iter().filter(|(_, request)| which(&request.caller));
        let numbers: Vec<u64> = chosen.map(|(number, _)| *number).collect();
        numbers.into_iter().filter_map(|number| self.remove(number)).collect()
    }

    /// Takes the oldest request if its time is up, unless the whole connection is at fault.
    pub fn next_overdue(&mut self, now: Instant) -> Option<Overdue<T>> {
        let (&number, oldest) = self.requests.first_key_value()?;
        if now < oldest.since + ANSWER_TIMEOUT + transfer_time(oldest.bytes) {
            None
        } else if number >= self.first_in_transit {
            Some(Overdue::Connection)
        } else {
            self.remove(number).map(Overdue::Request)
        }
    }

    fn restart_next(&mut self, after: u64, at: Instant) {
        if let Some((_, next)) = self.requests.range_mut(after..).next() {
            next.since = next.since.max(at);
        }
    }
}
