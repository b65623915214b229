//! Running messages through a consumer one at a time, with no loop and no waiting.

use std::time::Duration;

use outbox_core::Incoming;
use outbox_core::inbox::{InboxError, InboxStore};
use tracing::Instrument;

use crate::attempt::Ending;
use crate::failure::Kind;
use crate::queues::MOST_MESSAGES;
use crate::trace::handling_span;
use crate::workers::Tries;
use crate::{Consumer, Counts, Error, Failure, Outcome};

/// Where a test stops a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The handler has succeeded, and its connection is closed with the transaction open.
    BeforeCommit,
    /// The transaction has committed, and the broker never hears of it.
    AfterCommitBeforeAck,
}

impl<S: InboxStore> Consumer<S> {
    /// For tests: does with one message what the loop would, but retries without waiting. After
    /// `Ok` the loop would acknowledge it. An outage is an error here.
    pub async fn deliver(&self, message: Incoming) -> Result<Outcome, Error> {
        self.drive(message, Ending::Commit).await.map_err(unavailable)
    }

    /// Like [`deliver`](Self::deliver), but if the handler succeeds it crashes at `point` and
    /// returns `None`: leave that message unacknowledged.
    pub async fn deliver_until(
        &self,
        message: Incoming,
        point: Crash,
    ) -> Result<Option<Outcome>, Error> {
        let ending = if point == Crash::BeforeCommit { Ending::Crash } else { Ending::Commit };
        match self.drive(message, ending).await {
            Ok(Outcome::Handled) | Err(Failure { kind: Kind::Crashed, .. }) => Ok(None),
            Ok(outcome) => Ok(Some(outcome)),
            Err(failure) => Err(unavailable(failure)),
        }
    }

    /// For tests: applies the parked messages that are due, such as those an operator has retried,
    /// and the ones behind them.
    pub async fn deliver_retried(&self) -> Result<Counts, Error> {
        let mut counts = Counts::default();
        loop {
            let due = self.with_deadline(self.store.survey(MOST_MESSAGES)).await?.due;
            if due.is_empty() {
                return Ok(counts);
            }
            for aggregate in due {
                match self.attempt_head(&aggregate, |_| Duration::ZERO).await {
                    Ok(outcome) => outcome.into_iter().for_each(|outcome| counts.add(outcome)),
                    Err(Failure { kind: Kind::Transient | Kind::TimedOut, .. }) => {}
                    Err(failure) => return Err(unavailable(failure)),
                }
            }
        }
    }

    async fn drive(&self, message: Incoming, ending: Ending) -> Result<Outcome, Failure> {
        self.with_deadline(self.store.prepare()).await.map_err(Failure::outage)?;
        let delivery = self.identify_message(message);
        let mut tries = Tries::default();
        let span = handling_span(self.name(), &delivery);
        loop {
            match self.try_once(&delivery, &mut tries, ending).instrument(span.clone()).await {
                Err(Failure { kind: Kind::Transient | Kind::TimedOut, .. }) => {}
                ended => return ended,
            }
        }
    }
}

fn unavailable(failure: Failure) -> Error {
    InboxError::Unavailable(failure.why).into()
}
