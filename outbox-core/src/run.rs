//! Sending without a future for each message, and several messages of one aggregate at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::{Outcome, Outgoing};

/// One aggregate's next messages, in order, as offered to [`Broker::send`](crate::Broker::send).
///
/// There is at least one, and all have the same destination and key.
#[derive(Debug)]
pub struct Run<'a> {
    messages: &'a [Arc<Outgoing>],
    ticket: Ticket,
    answers: &'a Answers,
}

impl<'a> Run<'a> {
    /// A run whose [`Receipt`] reports to `answers` under `ticket`.
    pub fn new(messages: &'a [Arc<Outgoing>], ticket: Ticket, answers: &'a Answers) -> Self {
        Self { messages, ticket, answers }
    }

    /// The messages.
    pub fn messages(&self) -> &'a [Arc<Outgoing>] {
        self.messages
    }

    /// Takes on the duty to report how the messages that are taken have fared.
    pub fn receipt(self) -> Receipt {
        Receipt { ticket: self.ticket, outcome: None, answers: self.answers.clone() }
    }
}

/// Names what an aggregate has in flight, so that its outcome can be handed back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// Reports the outcome of a [`Run`], from any thread.
///
/// Dropping it unanswered blames nobody. The relay then sends the messages again, one at a time,
/// with [`Broker::publish`](crate::Broker::publish).
#[derive(Debug)]
pub struct Receipt {
    ticket: Ticket,
    outcome: Option<Outcome>,
    answers: Answers,
}

impl Receipt {
    /// [`Outcome::Acked`] says that every message that was taken is stored. If several were taken,
    /// any other outcome is like no answer.
    pub fn answer(mut self, outcome: Outcome) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        let mut mailbox = self.answers.lock();
        mailbox.answers.push((self.ticket, self.outcome.take()));
        let reader = mailbox.reader.take();
        drop(mailbox);
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

/// Where [`Receipt`]s report to. Clones share it, and it has one reader.
#[derive(Clone, Debug, Default)]
pub struct Answers(Arc<Mutex<Mailbox>>);

#[derive(Debug, Default)]
struct Mailbox {
    answers: Vec<(Ticket, Option<Outcome>)>,
    reader: Option<Waker>,
}

impl Answers {
    /// Takes all that have come. The outcome is `None` for a receipt that was dropped.
    pub fn poll_take(&self, context: &mut Context<'_>) -> Poll<Vec<(Ticket, Option<Outcome>)>> {
        let mut mailbox = self.lock();
        if mailbox.answers.is_empty() {
            mailbox.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(std::mem::take(&mut mailbox.answers))
    }

    fn lock(&self) -> MutexGuard<'_, Mailbox> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
