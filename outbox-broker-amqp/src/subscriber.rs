//! Consuming one queue, as its only active consumer.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::{DeliveryTag, FieldTable, ShortString};
use lapin::{Channel, Consumer, ErrorKind};
use outbox_core::{BrokerError, Incoming, Subscriber};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::connection::{ACCESS_REFUSED, Connection, NOT_FOUND, PRECONDITION_FAILED, Refusal};
use crate::settings::{Settings, name};
use crate::{takeover, topology, wire};

/// A caller may keep a thousand messages unacknowledged, and the rest is read ahead. It cannot be
/// configured, because a quorum queue keeps its order only if a successor fetches at once all that
/// its predecessor left unacknowledged.
const PREFETCH: u16 = 1_280;
/// Half of RabbitMQ 4's default delivery limit.
const MANY_REDELIVERIES: i64 = 10;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(7);

/// Reads a queue in order. Made by [`Amqp::subscribe`](crate::Amqp::subscribe).
///
/// Of all subscribers to a queue one receives, and the others wait to take over.
pub struct AmqpSubscriber {
    subscription: Subscription,
    running: Option<Running>,
}

/// Names one delivery to an [`AmqpSubscriber`].
#[derive(Debug)]
pub struct AmqpReceipt {
    tag: DeliveryTag,
    /// Tags start again on each connection, so a stale one must not reach the next.
    connection: UnboundedSender<DeliveryTag>,
}

#[derive(Clone)]
struct Subscription {
    settings: Settings,
    queue: String,
    patterns: Vec<String>,
    /// A missing queue that has existed is probably being declared anew, and so is waited for. One
    /// that never has is probably a wrong name.
    has_existed: Arc<AtomicBool>,
}

/// The task of one connection. Dropping this makes it hand over.
struct Running {
    deliveries: UnboundedReceiver<(AmqpReceipt, Incoming)>,
    failure: oneshot::Receiver<BrokerError>,
}

impl AmqpSubscriber {
    pub(crate) fn new(settings: Settings, queue: String) -> Self {
        let subscription =
            Subscription { settings, queue, patterns: Vec::new(), has_existed: Arc::default() };
        Self { subscription, running: None }
    }

    /// On connecting, binds the queue to the exchange for routing keys that match `pattern`, such
    /// as `outbox.event.#`. A missing queue is created as a durable quorum queue, and a missing
    /// exchange as a durable topic exchange. Call it once for each pattern.
    #[must_use]
    pub fn bind(mut self, pattern: impl Into<String>) -> Self {
        self.subscription.patterns.push(pattern.into());
        self
    }
}

impl fmt::Debug for AmqpSubscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queue = &self.subscription.queue;
        f.debug_struct("AmqpSubscriber").field("queue", queue).finish_non_exhaustive()
    }
}

impl Subscriber for AmqpSubscriber {
    const SYSTEM: &str = "rabbitmq";

    type Receipt = AmqpReceipt;

    async fn receive(&mut self) -> Result<(AmqpReceipt, Incoming), BrokerError> {
        let running = self.running.get_or_insert_with(|| self.subscription.clone().start());
        let failure = tokio::select! {
            // What a lost connection had fetched belongs to a successor by now.
            biased;
            failure = &mut running.failure => failure,
            Some(delivery) = running.deliveries.recv() => return Ok(delivery),
        };
        self.running = None;
        Err(failure.unwrap_or_else(|_| BrokerError::Unavailable("the subscription ended".into())))
    }

    fn acknowledge(&mut self, receipt: AmqpReceipt) {
        // If its connection is gone, the message comes again.
        let _ = receipt.connection.send(receipt.tag);
    }

    async fn close(self) {
        if let Some(Running { deliveries, failure }) = self.running {
            drop(deliveries);
            // The task's last steps have deadlines of their own.
            let _ = timeout(CLOSE_TIMEOUT, failure).await;
        }
    }
}

impl Subscription {
    fn start(self) -> Running {
        let (deliver, deliveries) = unbounded_channel();
        let (fail, failure) = oneshot::channel();
        tokio::spawn(async move {
            if let Err(error) = self.run(&deliver).await {
                let _ = fail.send(error);
            }
        });
        Running { deliveries, failure }
    }

    async fn run(
        &self,
        deliver: &UnboundedSender<(AmqpReceipt, Incoming)>,
    ) -> Result<(), BrokerError> {
        // Declared first, so dropped after the connection. Dropping it cancels the consumer but
        // keeps its messages, and a successor that saw no consumer would start past them.
        let mut consumer = None;
        let opening = Connection::open(&self.settings);
        let Some(connection) = until_caller_leaves(deliver, opening).await.transpose()? else {
            return Ok(());
        };
        let consuming = async {
            let taking_over = until_caller_leaves(deliver, self.take_over(&connection));
            let Some((channel, started)) = taking_over.await.transpose()? else { return Ok(()) };
            let (acknowledge, mut tags) = unbounded_channel();
            let consumer = consumer.insert(started);
            tokio::select! {
                error = self.forward(&connection, consumer, deliver, acknowledge) => Err(error),
                sent = send_acknowledgements(&connection, &channel, &mut tags, deliver) => sent,
            }
        };
        let ended = consuming.await;
        connection.close().await;
        ended
    }

    async fn take_over(&self, connection: &Connection) -> Result<(Channel, Consumer), BrokerError> {
        if self.queue.is_empty() {
            return Err(BrokerError::Misconfigured("the queue's name is empty; give one".into()));
        }
        let queue = name("the queue's name", &self.queue)?;
        let refused = |refusal| self.explain(refusal);
        if !self.patterns.is_empty() {
            topology::ensure_exchange(connection).await?.map_err(refused)?;
            topology::ensure_queue(connection, &queue).await?.map_err(refused)?;
        }
        for pattern in &self.patterns {
            topology::bind(connection, &queue, &name("a pattern", pattern)?)
                .await?
                .map_err(refused)?;
        }
        topology::count(connection, &queue).await?.map_err(refused)?;
        self.has_existed.store(true, Ordering::Relaxed);
        takeover::wait_for_turn(connection, &self.queue).await?.map_err(refused)?;
        let channel = connection.channel().await?;
        let consume = async {
            channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
            // This is the default priority. Naming it makes a stream refuse, and no other queue.
            let mut arguments = FieldTable::default();
            arguments.insert("x-priority".into(), 0.into());
            let options = BasicConsumeOptions::default();
            channel.basic_consume(queue, ShortString::default(), options, arguments).await
        };
        let consumer = connection.ask(consume).await?.map_err(refused)?;
        Ok((channel, consumer))
    }

    /// Passes deliveries on, until the server stops them.
    async fn forward(
        &self,
        connection: &Connection,
        consumer: &mut Consumer,
        deliver: &UnboundedSender<(AmqpReceipt, Incoming)>,
        acknowledge: UnboundedSender<DeliveryTag>,
    ) -> BrokerError {
        let mut warned = false;
        let why = loop {
            match consumer.next().await {
                Some(Ok(delivery)) => {
                    warned = warned || self.warn_of_redeliveries(&delivery);
                    let receipt =
                        AmqpReceipt { tag: delivery.delivery_tag, connection: acknowledge.clone() };
                    // If the caller has left, the acknowledging side ends the connection.
                    let _ = deliver.send((receipt, wire::decode(delivery)));
                }
                Some(Err(error)) if matches!(error.kind(), ErrorKind::ParsingError(_)) => {
                    // Each new try would count against the delivery limit of every message that
                    // was fetched with it, until the server dropped them all.
                    return BrokerError::Misconfigured(format!(
                        "a message in the queue {queue:?} has a routing key, property or header name \
                         that is not UTF-8; before starting this consumer again, move it aside \
                         with `python3 move_unreadable.py AMQP_URL {queue:?}` (that script is in \
                         the crate outbox-broker-amqp)",
                        queue = self.queue
                    ));
                }
                Some(Err(error)) => match Refusal::of(&error) {
                    Some(refusal) => break refusal.text,
                    None => return connection.lost(&error),
                },
                None => break "RabbitMQ cancelled the consumer".to_owned(),
            }
        };
        BrokerError::Unavailable(format!("stopped reading the queue {:?}: {why}", self.queue))
    }

    /// AMQP does not tell a queue's delivery limit, so this is all that can be done about it.
    fn warn_of_redeliveries(&self, delivery: &Delivery) -> bool {
        let redeliveries = wire::number(&delivery.properties, "x-delivery-count").unwrap_or(0);
        if redeliveries >= MANY_REDELIVERIES {
            tracing::warn!(
                queue = self.queue,
                redeliveries,
                "a message keeps coming back, and RabbitMQ drops it at the queue's delivery-limit \
                 (20 by default); unless `bind` created the queue, raise that limit now"
            );
        }
        redeliveries >= MANY_REDELIVERIES
    }

    fn explain(&self, refusal: Refusal) -> BrokerError {
        let why = format!("cannot read the queue {:?}: {refusal}", self.queue);
        let may_appear = !self.patterns.is_empty() || self.has_existed.load(Ordering::Relaxed);
        match refusal.code {
            // The server also sends this code for a queue whose node is down.
            NOT_FOUND if refusal.text.contains("no queue") && !may_appear => {
                BrokerError::Misconfigured(format!("{why}; create it, or subscribe with `bind`"))
            }
            PRECONDITION_FAILED if refusal.text.contains("rabbit_stream_queue") => {
                BrokerError::Misconfigured(format!(
                    "the queue {:?} is a stream, in which RabbitMQ keeps no position, so every \
                     reconnect would skip messages; subscribe to a quorum queue",
                    self.queue
                ))
            }
            // The server also sends this code if another client is an exclusive consumer.
            ACCESS_REFUSED if !refusal.text.contains("exclusive use") => {
                BrokerError::Misconfigured(format!(
                    "{why}; check the name and the user's permissions"
                ))
            }
            _ => BrokerError::Unavailable(why),
        }
    }
}

/// Sends acknowledgements until the caller has left and none remains.
async fn send_acknowledgements<T>(
    connection: &Connection,
    channel: &Channel,
    tags: &mut UnboundedReceiver<DeliveryTag>,
    deliver: &UnboundedSender<T>,
) -> Result<(), BrokerError> {
    let mut ready = Vec::new();
    while let Some(1..) = until_caller_leaves(deliver, tags.recv_many(&mut ready, usize::MAX)).await
    {
        let sending = ready.drain(..).map(|tag| channel.basic_ack(tag, BasicAckOptions::default()));
        connection
            .ask(try_join_all(sending))
            .await?
            .map_err(|refusal| connection.lost(&refusal))?;
    }
    // Its answer proves that the acknowledgements before it were taken.
    connection.ask(channel.close(REPLY_SUCCESS, "OK".into())).await.map(drop)
}

/// Runs `work`. Once the caller has left, it gives `None` unless `work` can finish without waiting.
async fn until_caller_leaves<T, D>(
    deliver: &UnboundedSender<D>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        done = &mut work => Some(done),
        // Poll it once more: the caller may have sent acknowledgements just before it left.
        () = deliver.closed() => futures_util::FutureExt::now_or_never(tokio::task::unconstrained(work)),
    }
}
