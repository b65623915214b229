//! The task behind a session. It sends batches and answers probes, until its connection first
//! fails.

use std::mem::take;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::StreamExt;
use futures_util::future::{try_join, try_join_all};
use futures_util::stream::FuturesUnordered;
use lapin::options::{BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions};
use lapin::{Channel, Confirmation};
use outbox_broker_common::lock;
use outbox_core::{BrokerError, Outcome};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Semaphore, oneshot};

use super::batch::{BatchScope, LearnedLimits, Request, SendResult, answer_all};
use super::stall::{StallDetector, TrackedRequest};
use crate::connection::{Connection, NOT_FOUND, Refusal};
use crate::settings::MIN_CHANNELS;
use crate::topology;

const MAX_CHANNELS: u16 = 8;
const MAX_BATCH: usize = 256;

pub(super) type ProbeReply = oneshot::Sender<Result<(), BrokerError>>;

/// What the task shares with its callers.
pub(super) struct State {
    /// Limits how much is encoded at once. It is closed when the connection fails.
    pub window: Arc<Semaphore>,
    pub failure: OnceLock<BrokerError>,
}

pub(super) async fn run(
    connection: Connection,
    state: Arc<State>,
    requests: UnboundedReceiver<Request>,
    mut probes: UnboundedReceiver<ProbeReply>,
) {
    let task = Task {
        connection,
        state,
        requests: requests.into(),
        stalls: StallDetector::default(),
        limits: Mutex::default(),
    };
    if task.serve(&mut probes).await.is_ok() {
        task.connection.close().await;
    }
}

struct Task {
    connection: Connection,
    state: Arc<State>,
    requests: tokio::sync::Mutex<UnboundedReceiver<Request>>,
    stalls: StallDetector,
    limits: Mutex<LearnedLimits>,
}

/// The connection is given up, and the cause is recorded.
struct ConnectionLost;

impl Task {
    async fn serve(
        &self,
        probes: &mut UnboundedReceiver<ProbeReply>,
    ) -> Result<(), ConnectionLost> {
        if self.connection.settings.provision {
            // A refusal is reported by the first publish, which tries again.
            topology::ensure_exchange(&self.connection).await.map_err(|e| self.give_up(e))?.ok();
        }
        let spare_channels =
            self.connection.client.configuration().channel_max().saturating_sub(MIN_CHANNELS);
        let senders = (0..(spare_channels / 2).clamp(1, MAX_CHANNELS)).map(|_| self.send_batches());
        try_join(try_join_all(senders), self.answer_probes(probes)).await.map(drop)
    }

    /// Call it before dropping any request, whose caller then looks in the state for the cause.
    fn give_up(&self, error: BrokerError) -> ConnectionLost {
        self.state.failure.get_or_init(|| error);
        self.state.window.close();
        ConnectionLost
    }

    /// Gives the connection up, unless the server has only blocked it for a memory or disk alarm. A
    /// new connection would not be blocked until it published, so its probes would wrongly pass.
    fn give_up_unless_blocked(&self, error: BrokerError) -> Result<BrokerError, ConnectionLost> {
        let status = self.connection.client.status();
        if status.blocked() && status.connected() { Ok(error) } else { Err(self.give_up(error)) }
    }

    async fn answer_probes(
        &self,
        probes: &mut UnboundedReceiver<ProbeReply>,
    ) -> Result<(), ConnectionLost> {
        let mut channel = None;
        let mut replies = Vec::new();
        while probes.recv_many(&mut replies, usize::MAX).await > 0 {
            let answer = match self.round_trip(&mut channel).await {
                Ok(()) => Ok(()),
                Err(error) => Err(self.give_up_unless_blocked(error)?),
            };
            replies.drain(..).for_each(|reply| drop(reply.send(answer.clone())));
        }
        Ok(())
    }

    async fn round_trip(&self, channel: &mut Option<Channel>) -> Result<(), BrokerError> {
        self.connection.check_not_blocked()?;
        let request = async {
            let channel = match channel {
                Some(channel) => channel,
                None => channel.insert(self.connection.client.create_channel().await?),
            };
            channel.basic_qos(0, BasicQosOptions::default()).await
        };
        self.await_answer(&self.stalls.track_command(), request).await?;
        self.connection.check_not_blocked()
    }

    async fn await_answer<T>(
        &self,
        tracked: &TrackedRequest<'_>,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, BrokerError> {
        let answer = tracked.wait(request).await.ok_or_else(|| self.connection.unanswered())?;
        answer.map_err(|error| self.connection.lost(&error))
    }

    async fn send_batches(&self) -> Result<(), ConnectionLost> {
        let mut channel = None;
        let mut waiting = Vec::new();
        while self.requests.lock().await.recv_many(&mut waiting, MAX_BATCH).await > 0 {
            self.drop_unsendable(&mut waiting);
            while !waiting.is_empty() {
                let mut batch = lock(&self.limits).next_batch(&mut waiting);
                match self.send(&mut channel, &mut batch).await {
                    Ok(Ok(confirms)) => {
                        let exchange = self.connection.settings.exchange.as_str();
                        lock(&self.limits).answer_confirmed(batch, &confirms, exchange);
                    }
                    Ok(Err(result)) => answer_all(batch, &result),
                    Err(error) => {
                        let why = self.give_up_unless_blocked(error)?.to_string();
                        answer_all(batch, &SendResult::Final(Outcome::Unknown(why)));
                    }
                }
            }
        }
        Ok(())
    }

    fn drop_unsendable(&self, waiting: &mut Vec<Request>) {
        waiting.retain(|request| !request.is_abandoned());
        // Headers cannot be split, and a frame that is too large ends the connection.
        let limit = self.connection.client.configuration().frame_max() as usize;
        for request in waiting.extract_if(.., |request| request.message.header_frame_bytes > limit)
        {
            let why = format!(
                "the headers take {} bytes and RabbitMQ's frame_max is {limit}; move data to the payload",
                request.message.header_frame_bytes
            );
            request.answer(SendResult::Final(Outcome::Rejected { permanent: true, why }));
        }
    }

    /// Gives a confirm for each message, or else one result for all.
    async fn send(
        &self,
        idle: &mut Option<Channel>,
        batch: &mut [Request],
    ) -> Result<Result<Vec<Confirmation>, SendResult>, BrokerError> {
        self.connection.check_not_blocked()?;
        // It is put back only with every confirm in. Otherwise a late return for this batch could
        // take the place of one for the next.
        let channel = match idle.take() {
            Some(channel) => channel,
            None => self.await_answer(&self.stalls.track_command(), self.open_channel()).await?,
        };
        let largest = batch.iter().map(Request::size).max().unwrap_or(0);
        let tracked = self.stalls.track_batch(largest);
        match self.await_answer(&tracked, self.publish(&channel, batch, &tracked)).await? {
            Ok(confirms) => {
                *idle = Some(channel);
                Ok(Ok(confirms))
            }
            Err(refusal) => self.handle_refusal(batch, refusal).await.map(Err),
        }
    }

    async fn open_channel(&self) -> lapin::Result<Channel> {
        let channel = self.connection.client.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(channel)
    }

    async fn publish(
        &self,
        channel: &Channel,
        batch: &mut [Request],
        tracked: &TrackedRequest<'_>,
    ) -> lapin::Result<Result<Vec<Confirmation>, Refusal>> {
        let settings = &self.connection.settings;
        let options =
            BasicPublishOptions { mandatory: !settings.accept_unroutable, immediate: false };
        let mut confirms: Vec<_> = batch.iter().map(|_| Confirmation::NotRequested).collect();
        let mut outstanding = FuturesUnordered::new();
        for (request, confirm) in batch.iter_mut().zip(&mut confirms) {
            let message = &mut request.message;
            outstanding.push(async move {
                let exchange = settings.exchange.clone();
                let key = message.routing_key.clone();
                let body = take(&mut message.body);
                let properties = take(&mut message.properties);
                let sent = channel.basic_publish(exchange, key, options, &body, properties).await?;
                drop(body);
                *confirm = sent.await?;
                lapin::Result::Ok(())
            });
        }
        let mut failure = None;
        while let Some(result) = outstanding.next().await {
            tracked.note_answer();
            // A message that was sent after the channel closed fails without the reason, so keep
            // looking for an error that has it.
            let Err(error) = result else { continue };
            match Refusal::of(&error) {
                Some(refusal) => return Ok(Err(refusal)),
                None => failure = failure.or(Some(error)),
            }
        }
        drop(outstanding);
        failure.map_or(Ok(Ok(confirms)), Err)
    }

    async fn handle_refusal(
        &self,
        batch: &[Request],
        refusal: Refusal,
    ) -> Result<SendResult, BrokerError> {
        if refusal.code != NOT_FOUND || !self.connection.settings.provision {
            return Ok(lock(&self.limits).classify_refusal(batch, &refusal));
        }
        Ok(match topology::ensure_exchange(&self.connection).await? {
            Ok(()) => SendResult::Resend(BatchScope::Any),
            Err(refusal) => SendResult::Final(Outcome::Unusable(format!(
                "cannot create the exchange ({refusal}); let the user configure it"
            ))),
        })
    }
}
