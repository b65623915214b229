//! Subscribing, as one member of a consumer group.

mod context;
mod ledger;
mod member;
mod options;
mod position;

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use outbox_core::BrokerError::{self, Misconfigured};
use outbox_core::{Incoming, Subscriber};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

pub use self::ledger::KafkaReceipt;
use self::ledger::Ledger;
use self::member::Member;
use crate::settings::Settings;
use crate::threads::{self, lock};
use crate::wire::check_topic;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(9);

/// One member of a consumer group, made by [`Kafka::subscribe`](crate::Kafka::subscribe).
pub struct KafkaSubscriber {
    subscription: Arc<Subscription>,
    session: Option<Session>,
}

#[derive(Debug)]
struct Subscription {
    settings: Settings,
    group: String,
    /// Never empty.
    topics: Vec<String>,
}

/// The caller's end of one member thread. Dropping it makes the thread leave the group.
struct Session {
    mailbox: Arc<Mailbox>,
    left: oneshot::Receiver<()>,
}

/// What the member thread and the caller share.
#[derive(Default)]
struct Mailbox {
    state: Mutex<State>,
    /// Wakes the caller.
    news: Notify,
    /// Wakes the thread.
    room: Condvar,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    trouble: Option<BrokerError>,
    wants_room: bool,
    closed: bool,
}

impl KafkaSubscriber {
    pub(crate) fn new(
        settings: Settings,
        group: &str,
        mut topics: Vec<String>,
    ) -> Result<Self, BrokerError> {
        if group.trim().is_empty() || group.contains('\0') {
            return Err(Misconfigured(format!("{group:?} is not a name for a consumer group")));
        }
        if topics.is_empty() {
            return Err(Misconfigured("a Kafka subscriber needs at least one topic".into()));
        }
        topics.iter().try_for_each(|topic| check_topic(topic)).map_err(Misconfigured)?;
        topics.sort();
        topics.dedup();
        let subscription = Arc::new(Subscription { settings, group: group.into(), topics });
        Ok(Self { subscription, session: None })
    }
}

impl Subscriber for KafkaSubscriber {
    const SYSTEM: &str = "kafka";

    type Receipt = KafkaReceipt;

    async fn receive(&mut self) -> Result<(KafkaReceipt, Incoming), BrokerError> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::start(Arc::clone(&self.subscription))?),
        };
        let received = session.mailbox.next().await;
        if received.is_err() && session.mailbox.is_closed() {
            self.session = None;
        }
        received
    }

    fn acknowledge(&mut self, receipt: KafkaReceipt) {
        if let Some(session) = &self.session {
            lock(&session.mailbox.state).ledger.acknowledge(receipt);
        }
    }

    async fn close(self) {
        let Some(mut session) = self.session else { return };
        session.mailbox.close();
        if timeout(CLOSE_TIMEOUT, &mut session.left).await.is_err() {
            tracing::warn!("Kafka did not confirm the last offsets, so messages may repeat");
        }
    }
}

impl fmt::Debug for KafkaSubscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaSubscriber").field(&self.subscription).finish()
    }
}

impl Session {
    fn start(subscription: Arc<Subscription>) -> Result<Self, BrokerError> {
        let mailbox = Arc::new(Mailbox::default());
        let (leaving, left) = oneshot::channel();
        let shared = CloseOnExit(Arc::clone(&mailbox));
        threads::spawn(move || {
            let _leaving = leaving;
            let mailbox = &shared.0;
            match Member::join(subscription, Arc::clone(mailbox)) {
                // The caller is told before the member is dropped. That commits and leaves the
                // group, which is slow during an outage.
                Ok(member) => member.run().unwrap_or_else(|error| mailbox.fail(error)),
                Err(error) => mailbox.fail(error),
            }
        })?;
        Ok(Self { mailbox, left })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.mailbox.close();
    }
}

/// Keeps the caller from waiting for ever on a thread that has panicked.
struct CloseOnExit(Arc<Mailbox>);

impl Drop for CloseOnExit {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Mailbox {
    async fn next(&self) -> Result<(KafkaReceipt, Incoming), BrokerError> {
        loop {
            if let Some(result) = self.take() {
                return result;
            }
            self.news.notified().await;
        }
    }

    fn take(&self) -> Option<Result<(KafkaReceipt, Incoming), BrokerError>> {
        let mut state = lock(&self.state);
        if let Some(error) = state.trouble.take().or_else(|| state.closed.then(threads::stopped)) {
            return Some(Err(error));
        }
        let delivery = state.ledger.pop()?;
        if state.wants_room && state.ledger.is_low() {
            state.wants_room = false;
            self.room.notify_one();
        }
        Some(Ok(delivery))
    }

    /// Whether another message fits, after blocking for at most `patience`.
    fn wait_for_room(&self, patience: Duration) -> bool {
        let mut state = lock(&self.state);
        state.wants_room = state.ledger.is_full();
        let (state, _) = self
            .room
            .wait_timeout_while(state, patience, |state| state.wants_room && !state.closed)
            .unwrap_or_else(PoisonError::into_inner);
        !state.ledger.is_full()
    }

    /// Makes the next `receive` fail, while the session goes on.
    fn report(&self, error: BrokerError) {
        lock(&self.state).trouble = Some(error);
        self.news.notify_one();
    }

    /// Ends the session. One lock covers both changes, or the caller could take the error, keep
    /// the session, and fail a second time.
    fn fail(&self, error: BrokerError) {
        let mut state = lock(&self.state);
        (state.trouble, state.closed) = (Some(error), true);
        self.news.notify_one();
    }

    fn close(&self) {
        lock(&self.state).closed = true;
        self.room.notify_one();
        self.news.notify_one();
    }

    fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }
}
