//! One test's exchange and queues.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind, PublisherConfirm};
use outbox_broker_amqp::{Amqp, AmqpReceipt, AmqpSubscriber};
use outbox_core::limits::MAX_PAYLOAD_BYTES;
use outbox_core::{Broker, BrokerError, Incoming, Outcome, Outgoing, Subscriber};
use outbox_testkit::conformance::broker::{self, Fixture, within_a_minute};
use outbox_testkit::conformance::subscriber;
use outbox_testkit::{Outage, Proxy};
use url::Url;

pub fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run the tests with scripts/test"))
}

pub const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python");

pub fn shared_url() -> Url {
    variable("TEST_AMQP_URL").parse().unwrap()
}

/// Its queue is classic or quorum, and has no `x-single-active-consumer`.
pub struct Rabbit<const QUORUM: bool = false> {
    /// The name of its exchange, and of its first queue and that queue's routing key.
    pub name: String,
    pub url: Url,
    pub proxy: Proxy,
    pub admin: Channel,
    queues: Mutex<Vec<String>>,
}

impl<const QUORUM: bool> Rabbit<QUORUM> {
    pub async fn at(url: Url) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros();
        let name = format!("test-{now}-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let connection = Connection::connect(url.as_str(), Default::default()).await.unwrap();
        let admin = connection.create_channel().await.unwrap();
        let proxy = Proxy::start(address(&url)).await.unwrap();
        let rabbit = Self { name, url, proxy, admin, queues: Mutex::default() };
        rabbit.create_exchange().await;
        rabbit.create_queue(&rabbit.name, &[]).await;
        rabbit
    }

    pub async fn create_exchange(&self) {
        let (name, kind) = (self.name.as_str().into(), ExchangeKind::Topic);
        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.admin.exchange_declare(name, kind, durable, FieldTable::default()).await.unwrap();
    }

    pub async fn delete_exchange(&self) {
        self.admin.exchange_delete(self.name.as_str().into(), Default::default()).await.unwrap();
    }

    /// The name of another queue, which `finish` deletes.
    pub fn queue_name(&self, suffix: &str) -> String {
        let name = format!("{}.{suffix}", self.name);
        self.queues.lock().unwrap().push(name.clone());
        name
    }

    /// Creates a queue, bound for the routing key of the same name.
    pub async fn create_queue(&self, queue: &str, extra: &[(&str, AMQPValue)]) {
        let kind = ("x-queue-type", text(if QUORUM { "quorum" } else { "classic" }));
        let arguments = table(&[&[kind], extra].concat());
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.admin.queue_declare(queue.into(), durable, arguments).await.unwrap();
        let (exchange, none) = (self.name.as_str().into(), FieldTable::default());
        let bound =
            self.admin.queue_bind(queue.into(), exchange, queue.into(), Default::default(), none);
        bound.await.unwrap();
    }

    /// The number of messages ready, and of consumers.
    pub async fn count(&self, queue: &str) -> (u32, u32) {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let found = self.admin.queue_declare(queue.into(), passive, FieldTable::default());
        let found = found.await.unwrap();
        (found.message_count(), found.consumer_count())
    }

    /// Stores messages in `queue`, in order, whose bodies are the numbers.
    pub async fn fill(&self, queue: &str, numbers: Range<u32>) {
        self.admin.confirm_select(Default::default()).await.unwrap();
        let mut confirms = Vec::new();
        for number in numbers {
            let persistent = BasicProperties::default().with_delivery_mode(2);
            confirms.push(self.send(queue, number.to_string().as_bytes(), persistent).await);
        }
        for confirm in within_a_minute("confirms", join_all(confirms)).await {
            assert!(confirm.unwrap().is_ack());
        }
    }

    /// Publishes as another producer would.
    pub async fn send(
        &self,
        queue: &str,
        body: &[u8],
        properties: BasicProperties,
    ) -> PublisherConfirm {
        let (exchange, key) = ("".into(), queue.into());
        self.admin.basic_publish(exchange, key, Default::default(), body, properties).await.unwrap()
    }

    pub fn adapter(&self, url: &Url) -> Amqp {
        Amqp::from_url(url.as_str()).unwrap().set("exchange", &self.name).unwrap()
    }

    pub fn through(&self, port: u16) -> Amqp {
        let mut url = self.url.clone();
        url.set_port(Some(port)).unwrap();
        self.adapter(&url)
    }
}

impl<const QUORUM: bool> Fixture for Rabbit<QUORUM> {
    type Broker = Amqp;

    async fn start() -> Self {
        Self::at(shared_url()).await
    }

    fn broker(&self) -> Amqp {
        self.through(self.proxy.address().port())
    }

    fn destination(&self) -> String {
        self.name.clone()
    }

    fn missing_destination(&self) -> String {
        format!("{}.missing", self.name)
    }

    async fn create_missing_destination(&self) {
        self.create_queue(&self.queue_name("missing"), &[]).await;
    }

    async fn stored(&self, destination: &str) -> Vec<Incoming> {
        let (ready, _) = self.count(destination).await;
        let mut subscriber = self.adapter(&self.url).subscribe(destination);
        let mut stored = Vec::new();
        for _ in 0..ready {
            let (receipt, found) = next(&mut subscriber).await;
            subscriber.acknowledge(receipt);
            stored.push(found);
        }
        subscriber.close().await;
        stored
    }

    fn oversized(&self) -> usize {
        MAX_PAYLOAD_BYTES + 1
    }

    fn uncarriable(&self) -> Vec<fn(&mut Outgoing)> {
        vec![
            |sent| sent.envelope.headers.push(("CC".into(), "audit".into())),
            |sent| sent.envelope.headers.push(("BCC".into(), "audit".into())),
            |sent| sent.envelope.headers.push(("n".repeat(256), "value".into())),
            |sent| sent.envelope.headers.push(("nul\0".into(), "value".into())),
            |sent| sent.envelope.headers.push(("large".into(), "v".repeat(131_072))),
            |sent| sent.envelope.id = "é".repeat(128).into(),
            |sent| sent.envelope.content_type = Some("é".repeat(128)),
            |sent| sent.destination = "d".repeat(256),
            |sent| sent.destination.push('\0'),
        ]
    }

    async fn interrupt(&self, outage: Outage) {
        self.proxy.interrupt(outage);
    }

    async fn resume(&self) {
        self.proxy.resume();
    }

    async fn finish(self) {
        self.delete_exchange().await;
        for queue in self.queues.into_inner().unwrap().into_iter().chain([self.name]) {
            self.admin.queue_delete(queue.into(), Default::default()).await.unwrap();
        }
    }
}

impl<const QUORUM: bool> subscriber::Fixture for Rabbit<QUORUM> {
    type Subscriber = AmqpSubscriber;

    fn subscriber(&self) -> AmqpSubscriber {
        // Silence takes two heartbeats to notice.
        self.broker().set("heartbeat", "4").unwrap().subscribe(&self.name)
    }
}

/// Runs `test` with a classic queue on the shared server.
pub async fn with_rabbit(test: impl AsyncFnOnce(&Rabbit)) {
    broker::run(test).await;
}

pub fn address(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap(), url.port().unwrap())
}

pub fn text(value: impl Into<Vec<u8>>) -> AMQPValue {
    AMQPValue::LongString(value.into().into())
}

pub fn table(entries: &[(&str, AMQPValue)]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert((*name).into(), value.clone());
    }
    table
}

pub fn messages(destination: &str, numbers: Range<i64>) -> Vec<Outgoing> {
    numbers.map(|number| broker::message(destination, number)).collect()
}

pub async fn publish_all(amqp: &Amqp, messages: &[Outgoing]) -> Vec<Outcome> {
    within_a_minute("outcomes", join_all(messages.iter().map(|sent| amqp.publish(sent)))).await
}

pub async fn next(subscriber: &mut AmqpSubscriber) -> (AmqpReceipt, Incoming) {
    within_a_minute("a message", subscriber.receive()).await.unwrap()
}

/// Like the consumer loop, it goes on for as long as waiting may help.
pub async fn patiently(
    subscriber: &mut AmqpSubscriber,
) -> Result<(AmqpReceipt, Incoming), BrokerError> {
    loop {
        match subscriber.receive().await {
            Err(BrokerError::Unavailable(why)) => eprintln!("{why}"),
            other => return other,
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Receives what [`Rabbit::fill`] stored, and acknowledges the numbers below `done`.
pub async fn expect(subscriber: &mut AmqpSubscriber, numbers: Range<u32>, done: u32) {
    for number in numbers {
        let received = within_a_minute(&format!("message {number}"), patiently(subscriber)).await;
        let (receipt, found) = received.unwrap();
        assert_eq!(String::from_utf8_lossy(found.body.as_bytes()), number.to_string());
        if number < done {
            subscriber.acknowledge(receipt);
        }
    }
}

pub async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    within_a_minute(what, waiting).await;
}

#[track_caller]
pub fn assert_unusable(outcome: &Outcome, cause: &str) {
    assert!(matches!(outcome, Outcome::Unusable(why) if why.contains(cause)), "{outcome:?}");
}

#[track_caller]
pub fn assert_misconfigured<T: std::fmt::Debug>(result: Result<T, BrokerError>, cause: &str) {
    let Err(BrokerError::Misconfigured(why)) = result else { panic!("{result:?}, not {cause}") };
    assert!(why.contains(cause) && !why.contains('\n') && !why.contains("secret"), "{why}");
}
