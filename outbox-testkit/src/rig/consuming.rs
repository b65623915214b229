//! From the rig's broker to a consumer, one message at a time.

use std::fmt::Display;

use futures_util::FutureExt;
use outbox_consumer::{Consumer, Counts, Crash as ConsumerCrash};
use outbox_core::inbox::InboxStore;
use outbox_core::{Incoming, Subscriber};

use super::{Crash, Rig, RigError};

impl<S> Rig<S> {
    /// Gives `consumer` every message that one of its name has not acknowledged, in order, after
    /// any parked ones that have been retried. A failing handler is retried without waiting.
    pub async fn deliver_to<I: InboxStore>(
        &mut self,
        consumer: &Consumer<I>,
    ) -> Result<Counts, RigError> {
        let mut counts = consumer.deliver_retried().await?;
        let mut subscriber = self.broker.subscribe(consumer.name());
        while let Some((receipt, message)) = subscriber.receive().now_or_never().transpose()? {
            counts.add(consumer.deliver(message).await?);
            subscriber.acknowledge(receipt);
        }
        Ok(counts)
    }

    /// Delivers until a handler succeeds, and kills the consumer at `point`. It is an error if none
    /// does. That message stays unacknowledged.
    pub async fn deliver_until_crash<I: InboxStore>(
        &mut self,
        consumer: &Consumer<I>,
        point: Crash,
    ) -> Result<(), RigError> {
        let stop = match point {
            Crash::BeforeCommit => ConsumerCrash::BeforeCommit,
            Crash::AfterCommitBeforeAck => ConsumerCrash::AfterCommitBeforeAck,
            Crash::BeforePublish | Crash::AfterPublishBeforeSettle => {
                return Err(RigError::never_fired(point, "it is for `relay_until_crash`"));
            }
        };
        let (mut subscriber, mut counts) =
            (self.broker.subscribe(consumer.name()), Counts::default());
        while let Some((receipt, message)) = subscriber.receive().now_or_never().transpose()? {
            let Some(outcome) = consumer.deliver_until(message, stop).await? else { return Ok(()) };
            counts.add(outcome);
            subscriber.acknowledge(receipt);
        }
        Err(RigError::never_fired(point, &format!("no handler succeeded ({counts:?})")))
    }

    /// Gives `consumer` everything that the broker holds, acknowledged or not. Your tables should
    /// be the same afterwards.
    pub async fn redeliver_to<I: InboxStore>(
        &mut self,
        consumer: &Consumer<I>,
    ) -> Result<Counts, RigError> {
        self.broker.redeliver(consumer.name());
        self.deliver_to(consumer).await
    }

    /// Gives your own code, such as a guard with no consumer loop, everything that the broker
    /// holds, and counts it. A second call should leave your tables as they are.
    pub async fn redeliver_with<T, E: Display>(
        &mut self,
        mut handle: impl AsyncFnMut(Incoming) -> Result<T, E>,
    ) -> Result<usize, RigError> {
        let messages = self.broker.messages();
        for sent in &messages {
            handle(sent.into()).await.map_err(|error| {
                RigError(format!("the handler failed on event {}: {error:#}", sent.envelope.id))
            })?;
        }
        Ok(messages.len())
    }
}
