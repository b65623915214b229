use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use tokio::task::spawn_blocking;
use url::Url;

use super::{Batch, Client};
use crate::lab::PATIENCE;
use crate::ledger::Ledger;

const PARTITIONS: i32 = 4;
/// A payload of this size, with its headers, fits Kafka's default limit.
const USUAL_LARGEST: usize = 1_000_000;

pub(super) struct Topic {
    name: String,
    config: ClientConfig,
    admin: Arc<AdminClient<DefaultClientContext>>,
}

impl Topic {
    pub fn new(url: &Url, name: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", url.authority()).set("socket.nagle.disable", "true");
        Ok(Self { name: name.into(), admin: Arc::new(config.create()?), config })
    }
}

#[async_trait]
impl Client for Topic {
    async fn create(&self, bytes: usize) -> Result<()> {
        let raised_limit = (bytes + USUAL_LARGEST).to_string();
        let mut topic = NewTopic::new(&self.name, PARTITIONS, TopicReplication::Fixed(1));
        if bytes > USUAL_LARGEST {
            topic = topic.set("max.message.bytes", &raised_limit);
        }
        for created in self.admin.create_topics([&topic], &AdminOptions::new()).await? {
            created.map_err(|(_, code)| code)?;
        }
        // Its partitions get their leader a moment later.
        while self.stored().await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        match self.admin.delete_topics(&[&self.name], &AdminOptions::new()).await?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::UnknownTopicOrPartition => {
                Err(code.into())
            }
            _ => Ok(()),
        }
    }

    async fn stored(&self) -> Result<usize> {
        let (admin, name) = (self.admin.clone(), self.name.clone());
        let end = move |partition| -> Result<usize> {
            Ok(admin.inner().fetch_watermarks(&name, partition, PATIENCE)?.1.try_into()?)
        };
        spawn_blocking(move || (0..PARTITIONS).map(end).sum()).await?
    }

    async fn read(&self, ledger: Ledger) -> Result<BoxStream<'static, Result<()>>> {
        let mut config = self.config.clone();
        config.set("group.id", &self.name).set("enable.auto.commit", "false");
        // By default a full queue stops the fetching for a second.
        let consumer: StreamConsumer = config.set("fetch.queue.backoff.ms", "5").create()?;
        let mut partitions = TopicPartitionList::new();
        for partition in 0..PARTITIONS {
            partitions.add_partition_offset(&self.name, partition, Offset::Offset(0))?;
        }
        consumer.assign(&partitions)?;
        let notes = stream::try_unfold((consumer, ledger), |(consumer, ledger)| async {
            ledger.note(consumer.recv().await?.payload().unwrap_or_default());
            Ok(Some(((), (consumer, ledger))))
        });
        Ok(notes.boxed())
    }

    async fn publish(&self, batch: Batch) -> Result<()> {
        let (mut config, topic) = (self.config.clone(), self.name.clone());
        config.set("acks", "all").set("enable.idempotence", "true").set("linger.ms", "5");
        config.set("partitioner", "murmur2_random").set("queue.buffering.max.kbytes", "65536");
        if batch.unbatched {
            config.set("batch.num.messages", "1");
        }
        let producer = config.create_with_context(Acknowledged::default())?;
        spawn_blocking(move || produce(&producer, &topic, &batch)).await?
    }
}

fn produce(producer: &ThreadedProducer<Acknowledged>, topic: &str, batch: &Batch) -> Result<()> {
    // Asking now spares it the client's wait of up to a second for a topic's partitions.
    producer.client().fetch_metadata(Some(topic), PATIENCE)?;
    for n in 0..batch.events.count {
        let (key, body) = (batch.events.aggregate_id(n), batch.events.body(n));
        let mut record = BaseRecord::to(topic).key(&key).payload(&body);
        if let Some(outgoing) = batch.outgoing(n) {
            let content_type = Header { key: "content-type", value: outgoing.content_type() };
            let mut headers = OwnedHeaders::new_with_capacity(8).insert(content_type);
            for (name, value) in outgoing.attributes() {
                let key = &["ce_", name].concat();
                headers = headers.insert(Header { key, value: Some(&*value) });
            }
            record = record.headers(headers);
        }
        while let Err((error, refused)) = producer.send(record) {
            ensure!(error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), error);
            std::thread::sleep(Duration::from_millis(2));
            record = refused;
        }
    }
    producer.flush(PATIENCE)?;
    let failed = batch.events.count - producer.context().0.load(Relaxed);
    ensure!(failed == 0, "Kafka did not acknowledge {failed} messages");
    Ok(())
}

#[derive(Default)]
struct Acknowledged(AtomicUsize);

impl ClientContext for Acknowledged {}

impl ProducerContext for Acknowledged {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.fetch_add(result.is_ok().into(), Relaxed);
    }
}
