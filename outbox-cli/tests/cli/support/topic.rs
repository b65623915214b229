use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_broker_amqp::Amqp;
use outbox_broker_amqp::lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use outbox_broker_amqp::lapin::{Connection, ExchangeKind};
use outbox_broker_kafka::{ClientConfig, Kafka};
use outbox_broker_nats::{Nats, async_nats};
use outbox_core::{Incoming, Subscriber};
use outbox_testkit::Proxy;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::client::DefaultClientContext;
use tokio::task::JoinSet;
use url::Url;

use super::{Database, Invocation, clean_up, eventually, server, unique};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kafka,
    Amqp,
    Nats,
}

pub const BROKERS: [Kind; 3] = [Kind::Kafka, Kind::Amqp, Kind::Nats];

/// The destination `NAME.order` on a real broker, which is deleted with this.
pub struct Topic {
    pub kind: Kind,
    pub name: String,
    /// Where relays connect.
    pub url: String,
    arrived: Arc<Mutex<Vec<Incoming>>>,
    reader: JoinSet<()>,
}

impl Kind {
    pub fn url(self) -> String {
        server(match self {
            Self::Kafka => "TEST_KAFKA_URL",
            Self::Amqp => "TEST_AMQP_URL",
            Self::Nats => "TEST_NATS_URL",
        })
    }
}

impl Topic {
    /// Nothing exists on the broker yet.
    pub fn missing(kind: Kind) -> Self {
        Self {
            kind,
            name: unique(),
            url: kind.url(),
            arrived: Arc::default(),
            reader: JoinSet::new(),
        }
    }

    /// One that is being read, and that a relay with `--provision` can publish to.
    pub async fn open(kind: Kind) -> Self {
        let mut topic = Self::missing(kind);
        topic.listen().await;
        topic
    }

    /// Starts reading. On RabbitMQ it binds a queue first.
    pub async fn listen(&mut self) {
        let (url, name, destination) = (self.kind.url(), &self.name, self.destination());
        let arrived = self.arrived.clone();
        match self.kind {
            Kind::Kafka => {
                let kafka = Kafka::from_url(&url).unwrap();
                self.reader.spawn(read(kafka.subscribe(name, [destination]).unwrap(), arrived))
            }
            Kind::Nats => {
                let nats = Nats::from_url(&url).unwrap();
                self.reader.spawn(read(nats.subscribe(name, &destination).unwrap(), arrived))
            }
            Kind::Amqp => {
                bind_queue(name, name, &destination).await.unwrap();
                self.reader.spawn(read(Amqp::from_url(&url).unwrap().subscribe(name), arrived))
            }
        };
    }

    /// On RabbitMQ, makes `key` routable, to a queue that nobody reads.
    pub async fn bind_another_key(&self, key: &str) {
        bind_queue(&self.name, &format!("{}.other", self.name), key).await.unwrap();
    }

    pub fn destination(&self) -> String {
        format!("{}.order", self.name)
    }

    /// A relay from `database` to here, which provisions.
    pub fn relay(&self, database: &Database) -> Invocation {
        self.bare_relay(database).args(["--provision"])
    }

    pub fn bare_relay(&self, database: &Database) -> Invocation {
        let template = format!("{}.{{aggregate_type}}", self.name);
        let relay = database.command(&["relay", "--broker", &self.url, "--destination", &template]);
        match self.kind {
            Kind::Amqp => relay.args(["--broker-option", &format!("exchange={}", self.name)]),
            Kind::Kafka | Kind::Nats => relay,
        }
    }

    /// Everything read so far, with repeats.
    pub fn arrived(&self) -> Vec<Incoming> {
        self.arrived.lock().unwrap().clone()
    }

    pub fn ids(&self) -> Vec<String> {
        self.arrived
            .lock()
            .unwrap()
            .iter()
            .map(|message| message.attribute("id").unwrap().into())
            .collect()
    }

    /// Waits for this many distinct events, and returns all that arrived.
    pub async fn receives(&self, count: usize) -> Vec<Incoming> {
        let what = format!("{count} events have reached {:?}", self.kind);
        eventually(&what, async || HashSet::<String>::from_iter(self.ids()).len() >= count).await;
        self.arrived()
    }
}

/// A proxy to the server at `url`, and the URL that goes through it.
pub async fn behind_proxy(url: &str) -> (Proxy, String) {
    let mut url = Url::parse(url).unwrap();
    let proxy =
        Proxy::start(format!("{}:{}", url.host_str().unwrap(), url.port().unwrap())).await.unwrap();
    url.set_port(Some(proxy.address().port())).unwrap();
    (proxy, url.into())
}

async fn read(mut subscriber: impl Subscriber, arrived: Arc<Mutex<Vec<Incoming>>>) {
    loop {
        match subscriber.receive().await {
            Ok((receipt, message)) => {
                arrived.lock().unwrap().push(message);
                subscriber.acknowledge(receipt);
            }
            // The destination may not exist yet.
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
}

async fn bind_queue(name: &str, queue: &str, key: &str) -> outbox_broker_amqp::lapin::Result<()> {
    let connection = Connection::connect(&Kind::Amqp.url(), Default::default()).await?;
    let channel = connection.create_channel().await?;
    let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare(name.into(), ExchangeKind::Topic, durable, Default::default()).await?;
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(queue.into(), durable, Default::default()).await?;
    channel
        .queue_bind(queue.into(), name.into(), key.into(), Default::default(), Default::default())
        .await
}

async fn delete(kind: Kind, name: &str, destination: &str) -> Option<()> {
    let url = kind.url();
    match kind {
        Kind::Kafka => {
            let mut config = ClientConfig::new();
            config.set("bootstrap.servers", url.trim_start_matches("kafka://"));
            let admin: AdminClient<DefaultClientContext> = config.create().ok()?;
            admin.delete_topics(&[name, destination], &AdminOptions::new()).await.ok().map(drop)
        }
        Kind::Nats => {
            let jetstream = async_nats::jetstream::new(async_nats::connect(url).await.ok()?);
            jetstream.delete_stream(name.to_uppercase()).await.ok().map(drop)
        }
        Kind::Amqp => {
            let connection = Connection::connect(&url, Default::default()).await.ok()?;
            let channel = connection.create_channel().await.ok()?;
            for queue in [name, &format!("{name}.other")] {
                channel.queue_delete(queue.into(), Default::default()).await.ok()?;
            }
            channel.exchange_delete(name.into(), Default::default()).await.ok()
        }
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.reader.abort_all();
        let (kind, name, destination) = (self.kind, &self.name, self.destination());
        clean_up(|| delete(kind, name, &destination));
    }
}
