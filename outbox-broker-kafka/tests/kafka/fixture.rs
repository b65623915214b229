//! One test's topics and group on the shared server.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_broker_kafka::{Kafka, KafkaReceipt, KafkaSubscriber};
use outbox_core::{Broker, BrokerError, Incoming, Outcome, Outgoing, Subscriber};
use outbox_testkit::conformance::broker::{self, Fixture, deliver, message, within_a_minute};
use outbox_testkit::conformance::subscriber;
use outbox_testkit::{KafkaFaults, Outage, Proxy};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::task::block_in_place;
use tokio::time::sleep;

pub const MINUTE: Duration = Duration::from_secs(60);

/// The `max.message.bytes` of the main topic.
const LIMIT: usize = 1_000_000;

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run scripts/test"))
}

pub fn server() -> String {
    setting("TEST_KAFKA_URL").replace("kafka://", "")
}

/// For clients that are not under test.
pub fn client_config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", server()).set("allow.auto.create.topics", "false");
    config
}

/// An adapter that goes straight to the server.
pub fn direct() -> Kafka {
    Kafka::from_url(&setting("TEST_KAFKA_URL")).unwrap()
}

pub async fn run(case: impl AsyncFnOnce(&Corner)) {
    broker::run(case).await;
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    within_a_minute(what, async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

pub fn messages(topic: &str, numbers: Range<i64>) -> Vec<Outgoing> {
    numbers.map(|number| message(topic, number)).collect()
}

pub async fn deliver_in_order(kafka: &Kafka, messages: &[Outgoing]) {
    for sent in messages {
        deliver(kafka, sent).await;
    }
}

/// Publishes all at once. Like a relay, it resends what an overloaded machine leaves unknown.
pub async fn verdicts(kafka: &Kafka, messages: &[Outgoing]) -> Vec<Outcome> {
    let verdict = async |sent| loop {
        match kafka.publish(sent).await {
            Outcome::Unknown(_) => sleep(Duration::from_millis(100)).await,
            verdict => break verdict,
        }
    };
    within_a_minute("verdicts", join_all(messages.iter().map(verdict))).await
}

pub async fn take(subscriber: &mut KafkaSubscriber, count: usize) -> Vec<(KafkaReceipt, Incoming)> {
    let mut taken = Vec::new();
    within_a_minute("messages", async {
        while taken.len() < count {
            match subscriber.receive().await {
                Ok(delivery) => taken.push(delivery),
                Err(BrokerError::Unavailable(_)) => sleep(Duration::from_millis(100)).await,
                Err(error) => panic!("receive gave {error:?}"),
            }
        }
    })
    .await;
    taken
}

pub fn first_partition(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, offset).unwrap();
    partitions
}

pub struct Corner {
    /// The group, and the start of every topic's name.
    pub name: String,
    pub proxy: Proxy,
    pub faults: KafkaFaults,
    pub admin: AdminClient<DefaultClientContext>,
}

impl Corner {
    pub fn topic(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    pub async fn create(&self, suffix: &str, partitions: i32, options: &[(&str, &str)]) -> String {
        let topic = self.topic(suffix);
        let mut new = NewTopic::new(&topic, partitions, TopicReplication::Fixed(1));
        new.config = options.to_vec();
        let created = self.admin.create_topics([&new], &AdminOptions::new()).await.unwrap();
        assert_eq!(created, [Ok(topic.clone())]);
        self.await_leaders(&topic, partitions).await;
        topic
    }

    pub async fn widen(&self, topic: &str, partitions: i32) {
        let wider = NewPartitions::new(topic, partitions as usize);
        let widened = self.admin.create_partitions([&wider], &AdminOptions::new()).await.unwrap();
        assert_eq!(widened, [Ok(topic.into())]);
        self.await_leaders(topic, partitions).await;
    }

    async fn await_leaders(&self, topic: &str, partitions: i32) {
        let led = |partition| self.end(topic, partition).is_some();
        eventually("leaders", async || self.exists(topic) && (0..partitions).all(led)).await;
    }

    pub async fn delete(&self, topics: &[&str]) {
        self.admin.delete_topics(topics, &AdminOptions::new()).await.unwrap();
    }

    fn metadata(&self, topic: Option<&str>) -> Metadata {
        block_in_place(|| self.admin.inner().fetch_metadata(topic, MINUTE)).unwrap()
    }

    pub fn exists(&self, topic: &str) -> bool {
        self.metadata(Some(topic)).topics()[0].error().is_none()
    }

    /// The offset after the partition's last record.
    pub fn end(&self, topic: &str, partition: i32) -> Option<i64> {
        let client = self.admin.inner();
        let ends = block_in_place(|| client.fetch_watermarks(topic, partition, MINUTE / 12));
        ends.ok().map(|(_, end)| end)
    }

    /// Where the group would resume in the topic's first partition.
    pub fn committed(&self, topic: &str) -> Offset {
        self.position(topic).elements()[0].offset()
    }

    /// That offset, with what was committed beside it.
    pub fn position(&self, topic: &str) -> TopicPartitionList {
        block_in_place(|| {
            let reader: BaseConsumer =
                client_config().set("group.id", &self.name).create().unwrap();
            reader.committed_offsets(first_partition(topic, Offset::Invalid), MINUTE).unwrap()
        })
    }

    /// All that a topic of one partition holds.
    pub async fn records(&self, topic: &str) -> Vec<Incoming> {
        let count = self.end(topic, 0).unwrap() as usize;
        let mut reader = direct().subscribe(&self.topic("reader"), [topic]).unwrap();
        let records = take(&mut reader, count).await;
        reader.close().await;
        records.into_iter().map(|(_, found)| found).collect()
    }

    pub fn member(&self, topic: &str) -> KafkaSubscriber {
        direct().subscribe(&self.name, [topic]).unwrap()
    }
}

impl Fixture for Corner {
    type Broker = Kafka;

    async fn start() -> Self {
        let faults = KafkaFaults::default();
        let corner = Self {
            name: format!("test-{:016x}", fastrand::u64(..)),
            proxy: Proxy::start_kafka(server(), &faults).await.unwrap(),
            faults,
            admin: client_config().create().unwrap(),
        };
        corner.create("main", 1, &[("max.message.bytes", &LIMIT.to_string())]).await;
        corner
    }

    fn broker(&self) -> Kafka {
        Kafka::from_url(&format!("kafka://{}", self.proxy.address())).unwrap()
    }

    fn destination(&self) -> String {
        self.topic("main")
    }

    fn missing_destination(&self) -> String {
        self.topic("missing")
    }

    async fn create_missing_destination(&self) {
        self.create("missing", 1, &[]).await;
    }

    async fn stored(&self, topic: &str) -> Vec<Incoming> {
        self.records(topic).await
    }

    fn oversized(&self) -> usize {
        LIMIT
    }

    fn uncarriable(&self) -> Vec<fn(&mut Outgoing)> {
        vec![
            |sent| sent.destination.clear(),
            |sent| sent.destination = "..".into(),
            |sent| sent.destination = "a b\n".into(),
            |sent| sent.destination = "a\0b".into(),
            |sent| sent.destination = "é".into(),
            |sent| sent.destination = "x".repeat(250),
            |sent| sent.envelope.headers.push(("ce_id\0".into(), "forged".into())),
        ]
    }

    async fn interrupt(&self, outage: Outage) {
        self.proxy.interrupt(outage);
    }

    async fn resume(&self) {
        self.proxy.resume();
    }

    async fn finish(self) {
        let metadata = self.metadata(None);
        let topics = metadata.topics().iter().map(|topic| topic.name());
        self.delete(&topics.filter(|topic| topic.starts_with(&self.name)).collect::<Vec<_>>())
            .await;
        let groups = [self.name.as_str(), &self.topic("reader")];
        self.admin.delete_groups(&groups, &AdminOptions::new()).await.unwrap();
    }
}

impl subscriber::Fixture for Corner {
    type Subscriber = KafkaSubscriber;

    fn subscriber(&self) -> KafkaSubscriber {
        // A member that was cut off keeps its partition for a whole session.
        let kafka = self.broker().set("session.timeout.ms", "6000").unwrap();
        kafka.subscribe(&self.name, [self.destination()]).unwrap()
    }
}
