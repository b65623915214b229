//! A world's broker. It is set up and read with the client libraries, never with our adapters.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use outbox_chaos::{Entry, Log};
use outbox_harness::{address, output};
use outbox_testkit::{KafkaFaults, Proxy};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::servers::Servers;
use crate::waiting::{PATIENCE, until};

/// The topic, subject or routing key.
pub const DESTINATION: &str = "accounts";
/// RabbitMQ forgets what was consumed, so this second queue keeps a copy for the checker.
const AUDIT: &str = "audit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Kafka,
    Nats,
    RabbitMq,
}

pub struct Broker {
    pub kind: Kind,
    pub servers: Servers,
    /// One for each node. Relays and consumers connect through them.
    pub proxies: Vec<Proxy>,
    pub kafka_faults: KafkaFaults,
    /// Of the Kafka topic.
    pub partitions: i32,
    /// All that the stream had stored when it was last restored.
    before_restore: Log,
    /// How many of those messages the restore brought back.
    restored: usize,
    /// The variable that has the first node's own URL.
    variable: &'static str,
}

impl Broker {
    pub async fn start(kind: Kind, directory: &Path) -> Result<Self> {
        let (names, variable): (&[&str], _) = match kind {
            Kind::Kafka => (&["kafka1", "kafka2", "kafka3"], "TEST_KAFKA1_URL"),
            Kind::Nats => (&["nats"], "TEST_NATS_URL"),
            Kind::RabbitMq => (&["rabbitmq"], "TEST_AMQP_URL"),
        };
        let (mut proxies, mut settings) = (Vec::new(), Vec::new());
        let kafka_faults = KafkaFaults::default();
        for name in names {
            // Kafka must know its proxies before it has ports of its own.
            let proxy = match kind {
                Kind::Kafka => Proxy::start_kafka("", &kafka_faults).await?,
                _ => Proxy::start("").await?,
            };
            let setting = format!("TEST_{}_PROXY", name.to_uppercase());
            settings.push((setting, proxy.address().to_string()));
            proxies.push(proxy);
        }
        let servers = Servers::start(directory, names, &settings).await?;
        for (node, proxy) in (1..).zip(&proxies) {
            let detour = format!("TEST_KAFKA{node}_DETOUR_URL");
            let upstream = if kind == Kind::Kafka { &detour } else { variable };
            proxy.redirect(address(&servers.url(upstream)?));
        }
        let broker = Self {
            kind,
            servers,
            proxies,
            kafka_faults,
            partitions: 3,
            before_restore: Log::new(),
            restored: 0,
            variable,
        };
        until("the destination exists", async || broker.create().await.map(|()| true)).await?;
        Ok(broker)
    }

    pub fn service_url(&self) -> Result<String> {
        let url = self.servers.url(self.variable)?;
        let proxies: Vec<_> =
            self.proxies.iter().map(|proxy| proxy.address().to_string()).collect();
        Ok(url.as_str().replace(address(&url), &proxies.join(",")))
    }

    /// Delays all traffic. Zero ends it.
    pub fn slow_down(&self, delay: Duration) {
        self.proxies.iter().for_each(|proxy| proxy.slow_down(delay));
    }

    async fn create(&self) -> Result<()> {
        match self.kind {
            Kind::Kafka => {
                let admin: AdminClient<DefaultClientContext> = self.kafka()?.create()?;
                let topic = NewTopic::new(DESTINATION, self.partitions, TopicReplication::Fixed(3));
                admin.create_topics([&topic], &AdminOptions::new()).await?;
                self.leaders()?.context("the topic is not ready")?;
            }
            Kind::Nats => self.create_stream().await?,
            Kind::RabbitMq => {
                let (_connection, channel) = self.amqp().await?;
                let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
                let (topic, none) = (lapin::ExchangeKind::Topic, FieldTable::default);
                channel.exchange_declare("outbox".into(), topic, durable, none()).await?;
                for (queue, kind) in [(AUDIT, "classic"), (crate::consumer::NAME, "quorum")] {
                    let mut arguments = none();
                    arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
                    if kind == "quorum" {
                        arguments.insert("x-delivery-limit".into(), i32::MAX.into());
                    }
                    channel
                        .queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments)
                        .await?;
                    let (exchange, key) = ("outbox".into(), DESTINATION.into());
                    channel
                        .queue_bind(queue.into(), exchange, key, Default::default(), none())
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// The node that leads each Kafka partition, once all replicas are in sync.
    pub async fn leaders_once_whole(&self) -> Result<Vec<&'static str>> {
        let mut leaders = Vec::new();
        until("Kafka's replicas are in sync", async || {
            leaders = self.leaders()?.unwrap_or_default();
            Ok(!leaders.is_empty())
        })
        .await?;
        Ok(leaders)
    }

    fn leaders(&self) -> Result<Option<Vec<&'static str>>> {
        let client: BaseConsumer = self.kafka()?.create()?;
        let metadata =
            block_in_place(|| client.fetch_metadata(Some(DESTINATION), Duration::from_secs(5)))?;
        let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        let leaders: Vec<_> = partitions
            .filter(|partition| partition.isr().len() == self.servers.names.len())
            .filter_map(|partition| usize::try_from(partition.leader() - 1).ok())
            .map(|node| self.servers.names[node])
            .collect();
        Ok((leaders.len() == self.partitions as usize).then_some(leaders))
    }

    pub async fn add_partitions(&mut self, more: i32) -> Result<()> {
        let admin: AdminClient<DefaultClientContext> = self.kafka()?.create()?;
        let grown = NewPartitions::new(DESTINATION, (self.partitions + more).try_into()?);
        for added in admin.create_partitions([&grown], &AdminOptions::new()).await? {
            added.map_err(|(_, code)| code).context("cannot add partitions")?;
        }
        self.partitions += more;
        Ok(())
    }

    pub fn uses_last_partition(&self) -> Result<bool> {
        let client: BaseConsumer = self.kafka()?.create()?;
        let (last, wait) = (self.partitions - 1, Duration::from_secs(5));
        let (_, end) = block_in_place(|| client.fetch_watermarks(DESTINATION, last, wait))?;
        Ok(end > 0)
    }

    /// Deletes the stream, to be replaced by a backup of its first `restored` messages, and returns
    /// how many it had. They are kept for the checker, so nothing may be published meanwhile.
    pub async fn delete_stream(&mut self, restored: usize) -> Result<usize> {
        let messages = self.read_stream().await?;
        self.before_restore.extend(&messages[self.restored..]);
        self.restored = restored;
        self.jetstream().await?.delete_stream(DESTINATION).await?;
        Ok(messages.len())
    }

    pub async fn set_memory_alarm(&self, on: bool) -> Result<()> {
        let limit: &[&str] = if on { &["absolute", "1"] } else { &["0.4"] };
        let mut control = Command::new(self.servers.variable("TEST_RABBITMQCTL"));
        output(control.arg("set_vm_memory_high_watermark").args(limit)).await.map(drop)
    }

    /// All that the broker has stored.
    pub async fn read(&self) -> Result<Vec<Log>> {
        match self.kind {
            Kind::Kafka => {
                block_in_place(|| (0..self.partitions).map(|n| self.read_partition(n)).collect())
            }
            Kind::Nats => {
                let since_restore = self.read_stream().await?.into_iter().skip(self.restored);
                Ok(vec![self.before_restore.iter().copied().chain(since_restore).collect()])
            }
            Kind::RabbitMq => Ok(vec![self.read_queue().await?]),
        }
    }

    fn read_partition(&self, partition: i32) -> Result<Log> {
        let mut config = self.kafka()?;
        config.set("group.id", AUDIT).set("enable.auto.commit", "false");
        let reader: BaseConsumer = config.set("enable.partition.eof", "true").create()?;
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(DESTINATION, partition, Offset::Beginning)?;
        reader.assign(&start)?;
        let mut log = Log::new();
        loop {
            let message = match reader.poll(PATIENCE) {
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(log),
                Some(message) => message?,
                None => bail!("Kafka stopped answering the checker"),
            };
            let id =
                message.headers().and_then(|all| all.iter().find(|it| it.key == "ce_id")?.value);
            log.push(
                id.zip(message.payload()).and_then(|(id, body)| Entry::from_message(id, body)),
            );
        }
    }

    async fn read_stream(&self) -> Result<Log> {
        let stream = self.jetstream().await?.get_stream(DESTINATION).await?;
        let reader = stream.create_consumer(OrderedConfig::default()).await?;
        let (mut messages, mut log) = (reader.messages().await?, Log::new());
        for _ in 0..stream.cached_info().state.messages {
            let message =
                timeout(PATIENCE, messages.next()).await?.context("the stream ended")??;
            let id = message.headers.as_ref().and_then(|headers| headers.get("ce-id"));
            log.push(
                id.and_then(|id| Entry::from_message(id.as_str().as_bytes(), &message.payload)),
            );
        }
        Ok(log)
    }

    async fn read_queue(&self) -> Result<Log> {
        let (_connection, channel) = self.amqp().await?;
        let (passive, none) =
            (QueueDeclareOptions { passive: true, ..Default::default() }, FieldTable::default);
        let queue = channel.queue_declare(AUDIT.into(), passive, none()).await?;
        let once = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut messages = channel.basic_consume(AUDIT.into(), AUDIT.into(), once, none()).await?;
        let mut log = Log::new();
        for _ in 0..queue.message_count() {
            let message =
                timeout(PATIENCE, messages.next()).await?.context("the queue ended")??;
            let id = message.properties.message_id().as_ref();
            log.push(id.and_then(|id| Entry::from_message(id.as_str().as_bytes(), &message.data)));
        }
        Ok(log)
    }

    fn kafka(&self) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", address(&self.servers.url(self.variable)?));
        Ok(config)
    }

    /// Where the server knows of atomic batches, the stream takes an aggregate's events in runs.
    async fn create_stream(&self) -> Result<()> {
        let client = async_nats::connect(self.servers.variable(self.variable)).await?;
        let mut config = json!({ "name": DESTINATION, "subjects": [DESTINATION] });
        if client.is_server_compatible(2, 12, 1) {
            config["allow_atomic"] = true.into();
        }
        let subject = format!("STREAM.CREATE.{DESTINATION}");
        let answer: Value = jetstream::new(client).request(subject, &config).await?;
        match &answer["error"] {
            Value::Null => Ok(()),
            error => bail!("JetStream refused the stream: {error}"),
        }
    }

    pub async fn jetstream(&self) -> Result<jetstream::Context> {
        Ok(jetstream::new(async_nats::connect(self.servers.variable(self.variable)).await?))
    }

    async fn amqp(&self) -> Result<(lapin::Connection, lapin::Channel)> {
        let url = self.servers.variable(self.variable);
        let connection = lapin::Connection::connect(url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        Ok((connection, channel))
    }
}
