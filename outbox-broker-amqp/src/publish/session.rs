//! The task behind a link: one connection, from opening to its first failure.

use std::mem::take;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use futures_util::future::{try_join, try_join_all};
use futures_util::stream::FuturesUnordered;
use lapin::options::{BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions};
use lapin::{Channel, Confirmation};
use outbox_core::{BrokerError, Outcome};
use tokio::sync::mpsc::UnboundedReceiver;

use super::batch::{Company, Experience, Request, Verdict, answer_all};
use super::progress::{Progress, Turn};
use super::{ProbeReply, State, lock};
use crate::connection::{Connection, NOT_FOUND, Refusal};
use crate::settings::{MIN_CHANNELS, Settings};
use crate::topology;

const CHANNELS: u16 = 8;
const BATCH: usize = 256;

pub(super) async fn run(
    settings: Settings,
    state: Arc<State>,
    requests: UnboundedReceiver<Request>,
    mut probes: UnboundedReceiver<ProbeReply>,
) {
    let connection = match Connection::open(&settings).await {
        Ok(connection) => connection,
        Err(error) => return state.fail(error),
    };
    state.connection.get_or_init(|| connection.client.status().clone());
    let session = Session {
        connection,
        state,
        requests: requests.into(),
        progress: Progress::default(),
        experience: Mutex::default(),
    };
    if session.serve(&mut probes).await.is_ok() {
        session.connection.close().await;
    }
}

struct Session {
    connection: Connection,
    state: Arc<State>,
    requests: tokio::sync::Mutex<UnboundedReceiver<Request>>,
    progress: Progress,
    experience: Mutex<Experience>,
}

/// The connection is given up, and the cause is recorded.
struct Lost;

impl Session {
    async fn serve(&self, probes: &mut UnboundedReceiver<ProbeReply>) -> Result<(), Lost> {
        if self.connection.settings.provision {
            // A refusal is reported by the first publish, which tries again.
            topology::ensure_exchange(&self.connection).await.map_err(|e| self.lose(e))?.ok();
        }
        let spare =
            self.connection.client.configuration().channel_max().saturating_sub(MIN_CHANNELS);
        let senders = (0..(spare / 2).clamp(1, CHANNELS)).map(|_| self.send_batches());
        try_join(try_join_all(senders), self.answer_probes(probes)).await.map(drop)
    }

    fn lose(&self, error: BrokerError) -> Lost {
        self.state.fail(error);
        Lost
    }

    /// Gives the connection up, unless it is only blocked. A new one would pass probes until it
    /// published, and this one is told when the alarm clears.
    fn lose_unless_blocked(&self, error: BrokerError) -> Result<BrokerError, Lost> {
        let status = self.connection.client.status();
        if status.blocked() && status.connected() { Ok(error) } else { Err(self.lose(error)) }
    }

    async fn answer_probes(&self, probes: &mut UnboundedReceiver<ProbeReply>) -> Result<(), Lost> {
        let (mut channel, mut asking) = (None, Vec::new());
        while probes.recv_many(&mut asking, usize::MAX).await > 0 {
            let answer = match self.round_trip(&mut channel).await {
                Ok(()) => Ok(()),
                Err(error) => Err(self.lose_unless_blocked(error)?),
            };
            asking.drain(..).for_each(|reply| drop(reply.send(answer.clone())));
        }
        Ok(())
    }

    async fn round_trip(&self, channel: &mut Option<Channel>) -> Result<(), BrokerError> {
        self.connection.check_not_blocked()?;
        let asking = async {
            let channel = match channel {
                Some(channel) => channel,
                None => channel.insert(self.connection.client.create_channel().await?),
            };
            channel.basic_qos(0, BasicQosOptions::default()).await
        };
        self.in_turn(&self.progress.join(), asking).await?;
        self.connection.check_not_blocked()
    }

    async fn in_turn<T>(
        &self,
        turn: &Turn<'_>,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, BrokerError> {
        let answer = turn.wait(request).await.ok_or_else(|| self.connection.unanswered())?;
        answer.map_err(|error| self.connection.lost(&error))
    }

    async fn send_batches(&self) -> Result<(), Lost> {
        let (mut channel, mut waiting) = (None, Vec::new());
        while self.requests.lock().await.recv_many(&mut waiting, BATCH).await > 0 {
            self.drop_unsendable(&mut waiting);
            while !waiting.is_empty() {
                let mut batch = lock(&self.experience).next_batch(&mut waiting);
                match self.send(&mut channel, &mut batch).await {
                    Ok(Ok(confirms)) => {
                        let exchange = self.connection.settings.exchange.as_str();
                        lock(&self.experience).confirmed(batch, &confirms, exchange);
                    }
                    Ok(Err(verdict)) => answer_all(batch, &verdict),
                    Err(error) => {
                        let why = self.lose_unless_blocked(error)?.to_string();
                        answer_all(batch, &Verdict::Final(Outcome::Unknown(why)));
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
            request.answer(Verdict::Final(Outcome::Rejected { permanent: true, why }));
        }
    }

    /// Gives a confirm for each message, or else one verdict for all.
    async fn send(
        &self,
        idle: &mut Option<Channel>,
        batch: &mut [Request],
    ) -> Result<Result<Vec<Confirmation>, Verdict>, BrokerError> {
        self.connection.check_not_blocked()?;
        // It is put back only with every confirm in. Otherwise a late return for this batch could
        // take the place of one for the next.
        let channel = match idle.take() {
            Some(channel) => channel,
            None => self.in_turn(&self.progress.join(), self.open_channel()).await?,
        };
        let turn = self.progress.join();
        match self.in_turn(&turn, self.publish(&channel, batch, &turn)).await? {
            Ok(confirms) => {
                *idle = Some(channel);
                Ok(Ok(confirms))
            }
            Err(refusal) => self.judge(batch, refusal).await.map(Err),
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
        turn: &Turn<'_>,
    ) -> lapin::Result<Result<Vec<Confirmation>, Refusal>> {
        let settings = &self.connection.settings;
        let options =
            BasicPublishOptions { mandatory: !settings.accept_unroutable, immediate: false };
        let mut confirms: Vec<_> = batch.iter().map(|_| Confirmation::NotRequested).collect();
        let mut outstanding = FuturesUnordered::new();
        for (request, confirm) in batch.iter_mut().zip(&mut confirms) {
            let message = &mut request.message;
            outstanding.push(async move {
                let (exchange, key) = (settings.exchange.clone(), message.routing_key.clone());
                let (body, properties) = (take(&mut message.body), take(&mut message.properties));
                let sent = channel.basic_publish(exchange, key, options, &body, properties).await?;
                drop(body);
                *confirm = sent.await?;
                lapin::Result::Ok(())
            });
        }
        let mut failure = None;
        while let Some(result) = outstanding.next().await {
            turn.advance();
            // Messages that came too late for the channel do not learn why it closed.
            let Err(error) = result else { continue };
            match Refusal::of(&error) {
                Some(refusal) => return Ok(Err(refusal)),
                None => failure = failure.or(Some(error)),
            }
        }
        drop(outstanding);
        failure.map_or(Ok(Ok(confirms)), Err)
    }

    async fn judge(&self, batch: &[Request], refusal: Refusal) -> Result<Verdict, BrokerError> {
        if refusal.code != NOT_FOUND || !self.connection.settings.provision {
            return Ok(lock(&self.experience).refused(batch, &refusal));
        }
        Ok(match topology::ensure_exchange(&self.connection).await? {
            Ok(()) => Verdict::Resend(Company::Any),
            Err(refusal) => Verdict::Final(Outcome::Unusable(format!(
                "cannot create the exchange ({refusal}); let the user configure it"
            ))),
        })
    }
}
