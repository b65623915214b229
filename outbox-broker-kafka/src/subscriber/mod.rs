//! Subscribing, as one member of a consumer group.

mod context;
mod mailbox;
mod member;
mod offsets;
mod position;
mod subscription;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use outbox_broker_common::lock;
use outbox_core::BrokerError::{self, Misconfigured};
use outbox_core::{Incoming, Subscriber};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::mailbox::Mailbox;
use self::member::Member;
pub use self::offsets::KafkaReceipt;
use self::subscription::Subscription;
use crate::settings::Settings;
use crate::threads;
use crate::wire::check_topic;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(9);

/// One member of a consumer group, made by [`Kafka::subscribe`](crate::Kafka::subscribe).
pub struct KafkaSubscriber {
    subscription: Arc<Subscription>,
    session: Option<Session>,
}

/// The caller's end of one member thread. Dropping it makes the thread leave the group.
struct Session {
    mailbox: Arc<Mailbox>,
    /// Ends once the thread has left the group.
    left: oneshot::Receiver<()>,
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
            lock(&session.mailbox.state).tracker.acknowledge(receipt);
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
