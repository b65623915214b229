//! Subscribing without gaps.
//!
//! A durable consumer hands a new puller fresh messages before a dead one's unacknowledged ones
//! return. So a group here is a saved position, which only passes acknowledged messages, and
//! whichever member's turn it is checks that position against the stream and reads on in order.

mod group;
mod member;
mod progress;
mod pull;
mod stream;

use std::fmt;

use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use outbox_core::{Incoming, Subscriber};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

pub(crate) use self::group::BUCKET_STREAM;
use self::group::Group;
use self::member::{Member, SharedTracker};
use crate::connector::Connector;
use crate::settings::Settings;
use crate::subject;

/// A member of a group that reads a JetStream stream in order. See [`Nats::subscribe`].
///
/// [`Nats::subscribe`]: crate::Nats::subscribe
pub struct NatsSubscriber {
    /// Until the first `receive` starts it.
    member: Option<Member>,
    running: Option<JoinHandle<()>>,
    tracker: SharedTracker,
    deliveries: mpsc::Receiver<(u64, Incoming)>,
    last_error: watch::Receiver<Option<BrokerError>>,
}

/// Names one delivery by a [`NatsSubscriber`].
#[derive(Debug)]
pub struct NatsReceipt(u64);

impl NatsSubscriber {
    pub(crate) fn new(settings: Settings, group: &str, filter: &str) -> Result<Self, BrokerError> {
        subject::check_filter(filter).map_err(|problem| {
            Misconfigured(format!("cannot subscribe: the subject {filter:?} {problem}"))
        })?;
        if group.is_empty() || group.len() + filter.len() > 1_000 {
            return Err(Misconfigured(
                "give the group a name, which with the subject takes at most 1,000 bytes".into(),
            ));
        }
        let (send_delivery, deliveries) = mpsc::channel(32);
        let (send_error, last_error) = watch::channel(None);
        let tracker = SharedTracker::default();
        let replicas = settings.replicas();
        let member = Member {
            name: uuid::Uuid::new_v4().to_string(),
            connector: Connector::new(settings),
            group: Group::new(group, filter, replicas),
            filter: filter.to_owned(),
            tracker: tracker.clone(),
            deliveries: send_delivery,
            last_error: send_error,
        };
        Ok(Self { member: Some(member), running: None, tracker, deliveries, last_error })
    }
}

impl Subscriber for NatsSubscriber {
    const SYSTEM: &str = "nats";

    type Receipt = NatsReceipt;

    async fn receive(&mut self) -> Result<(NatsReceipt, Incoming), BrokerError> {
        if let Some(member) = self.member.take() {
            self.running = Some(tokio::spawn(member.run()));
        }
        loop {
            tokio::select! {
                            biased;
                            delivery = self.deliveries.recv() => {
                                let stopped = || Unavailable("the subscriber's runtime has shut down".into());
                                let (number, message) = delivery.ok_or_else(stopped)?;
                                return Ok((NatsReceipt(number), message));
                            }
                            Ok(()) = self.last_error.changed() => {
                                if let Some(error) = self.last_error.borrow_and_update().clone() {
            return Err(error);
            }
                            }
                        }
        }
    }

    fn acknowledge(&mut self, receipt: NatsReceipt) {
        self.tracker.lock().acknowledge(receipt.0);
    }

    async fn close(mut self) {
        self.deliveries.close();
        if let Some(running) = self.running {
            let _ = running.await;
        }
    }
}

impl fmt::Debug for NatsSubscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NatsSubscriber").finish_non_exhaustive()
    }
}
