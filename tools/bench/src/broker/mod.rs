//! The brokers, through their own client libraries: no adapter of ours checks its own work.

mod amqp;
mod kafka;
mod nats;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use outbox_core::Outgoing;
use tokio::task::JoinSet;
use url::Url;

use crate::events::Events;
use crate::lab::{Lab, patiently, server_url, unique_name, watch};
use crate::ledger::Ledger;
use crate::options::Broker;

/// One topic, stream or queue.
#[async_trait]
trait Client: Send + Sync {
    /// Where the limit on a message is the destination's own, payloads of `bytes` will fit.
    async fn create(&self, bytes: usize) -> Result<()>;

    /// Succeeds too if it was never created.
    async fn delete(&self) -> Result<()>;

    async fn stored(&self) -> Result<usize>;

    /// Notes every message in `ledger`, from the oldest on, and yields once for each.
    async fn read(&self, ledger: Ledger) -> Result<BoxStream<'static, Result<()>>>;

    /// Publishes as fast as the client can, and returns once the broker has stored everything.
    async fn publish(&self, batch: Batch) -> Result<()>;
}

/// What a bare publisher sends beside the body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Headers {
    /// Nothing but Kafka's key.
    None,
    /// The same headers as our relay.
    Ours,
}

/// A bare publisher's work.
struct Batch {
    events: Events,
    headers: Headers,
    source: Arc<str>,
    /// Whether Kafka gets a request for each message, as the other brokers always do.
    unbatched: bool,
}

impl Batch {
    fn new(events: &Events, headers: Headers) -> Self {
        let source = format!("urn:uuid:{}", uuid::Uuid::new_v4()).into();
        Self { events: events.clone(), headers, source, unbatched: false }
    }

    /// How many messages may await their acknowledgement.
    fn window(&self) -> usize {
        (32_000_000 / self.events.bytes).min(4096)
    }

    /// What the headers of event `n` are made from, if it has any.
    fn outgoing(&self, n: usize) -> Option<Outgoing> {
        (self.headers == Headers::Ours).then(|| {
            Outgoing::new(self.source.clone(), n as i64, String::new(), self.events.envelope(n))
        })
    }
}

async fn connect(kind: Broker, url: &Url, name: &str) -> Result<Arc<dyn Client>> {
    Ok(match kind {
        Broker::Kafka => Arc::new(kafka::Topic::new(url, name)?),
        Broker::Nats => Arc::new(patiently(nats::Stream::new(url, name)).await?),
        Broker::Amqp => Arc::new(patiently(amqp::Queue::new(url, name)).await?),
    })
}

/// A destination for one trial, which is deleted at the end of the current scope.
pub struct Destination {
    pub(crate) kind: Broker,
    pub(crate) name: String,
    /// The broker's URL for a relay.
    pub(crate) url: Url,
    client: Arc<dyn Client>,
}

impl Destination {
    /// Creates one.
    pub async fn create(lab: &Lab, kind: Broker) -> Result<Self> {
        let destination = Self::missing(lab, kind).await?;
        destination.appear(lab.options.payload).await?;
        Ok(destination)
    }

    /// One that does not exist until it is told to [`appear`](Self::appear).
    pub(crate) async fn missing(lab: &Lab, kind: Broker) -> Result<Self> {
        let mut url = server_url(kind.pick("TEST_KAFKA_URL", "TEST_NATS_URL", "TEST_AMQP_URL"))?;
        let name = unique_name();
        if kind == Broker::Amqp {
            url.query_pairs_mut().append_pair("exchange", &name);
        }
        Self::named(lab, kind, url, name).await
    }

    /// Creates another, which the same relay can reach.
    pub(crate) async fn sibling(&self, lab: &Lab) -> Result<Self> {
        let sibling = Self::named(lab, self.kind, self.url.clone(), unique_name()).await?;
        sibling.appear(lab.options.payload).await?;
        Ok(sibling)
    }

    async fn named(lab: &Lab, kind: Broker, url: Url, name: String) -> Result<Self> {
        let client = connect(kind, &url, &name).await?;
        let owner = client.clone();
        lab.defer(async move { owner.delete().await });
        Ok(Self { kind, name, url, client })
    }

    /// Creates it, for payloads of `bytes`.
    pub(crate) async fn appear(&self, bytes: usize) -> Result<()> {
        patiently(self.client.create(bytes)).await
    }

    pub(crate) async fn stored(&self) -> Result<usize> {
        patiently(self.client.stored()).await
    }

    /// Publishes `events` with no database and no relay, and returns events a second.
    pub async fn publish_bare(&self, events: &Events, headers: Headers) -> Result<f64> {
        self.publish_bare_through(&self.url, events, headers).await
    }

    /// The same, by way of `url`, which may be a proxy's.
    pub(crate) async fn publish_bare_through(
        &self,
        url: &Url,
        events: &Events,
        headers: Headers,
    ) -> Result<f64> {
        let batch = Batch::new(events, headers);
        let client = connect(self.kind, url, &self.name).await?;
        let start = Instant::now();
        let mut task = JoinSet::new();
        task.spawn(async move { client.publish(batch).await.map(|()| start.elapsed()) });
        // Like any other contender it is polled, and given up on if it stalls.
        let watched = watch(events.count, async || self.stored().await);
        let published = async { task.join_next().await.context("no publisher")?? };
        let (took, progress) = tokio::try_join!(published, watched)?;
        // Others are timed from their first stored event, so its setting up does not count either.
        let whole = events.count as f64 / took.as_secs_f64();
        Ok(progress.rate.max(whole))
    }

    /// Publishes `events` in a request each.
    pub(crate) async fn publish_unbatched(&self, events: &Events) -> Result<()> {
        let batch = Batch { unbatched: true, ..Batch::new(events, Headers::Ours) };
        patiently(self.client.publish(batch)).await
    }

    /// Reads back all that is stored and checks it against `events`. Returns the number of repeats.
    pub async fn verify(&self, events: &Events) -> Result<usize> {
        self.read_back(events).await?.check()
    }

    /// Notes all that is stored in a ledger that expects `events`.
    pub(crate) async fn read_back(&self, events: &Events) -> Result<Ledger> {
        let (ledger, stored) = (Ledger::new(events), self.stored().await?);
        let mut chunks =
            patiently(self.client.read(ledger.clone())).await?.take(stored).try_chunks(1000);
        while patiently(chunks.try_next()).await?.is_some() {}
        Ok(ledger)
    }

    /// Starts a consumer that notes `events` as they arrive.
    pub(crate) async fn observe(&self, events: &Events) -> Result<Observer> {
        let (ledger, mut task) = (Ledger::new(events), JoinSet::new());
        task.spawn(patiently(self.client.read(ledger.clone())).await?.try_collect());
        Ok(Observer { ledger, task })
    }
}

/// A consumer that stops when this is dropped.
pub(crate) struct Observer {
    ledger: Ledger,
    task: JoinSet<Result<()>>,
}

impl Observer {
    /// Waits for every event, as long as `alive` passes, and checks them.
    pub async fn complete(mut self, mut alive: impl FnMut() -> Result<()>) -> Result<Ledger> {
        let both = || self.task.try_join_next().transpose()?.unwrap_or_else(&mut alive);
        self.ledger.complete(both).await?;
        Ok(self.ledger)
    }
}
