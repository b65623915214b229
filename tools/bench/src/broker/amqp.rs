use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use lapin::options::{BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ExchangeKind};
use url::Url;

use super::{Batch, Client};
use crate::ledger::Ledger;

const PERSISTENT: u8 = 2;

/// A queue and a routing key of one name, on the exchange that the URL names.
pub(super) struct Queue {
    name: ShortString,
    exchange: ShortString,
    url: String,
    connection: Connection,
    channel: Channel,
}

impl Queue {
    pub async fn new(url: &Url, name: &str) -> Result<Self> {
        let exchange = url.query_pairs().find(|(key, _)| key == "exchange");
        let exchange = ShortString::from(&*exchange.context("the URL names no exchange")?.1);
        let connection = Connection::connect(url.as_str(), Default::default()).await?;
        let channel = connection.create_channel().await?;
        let durable =
            lapin::options::ExchangeDeclareOptions { durable: true, ..Default::default() };
        channel.exchange_declare(exchange.clone(), ExchangeKind::Topic, durable, none()).await?;
        Ok(Self { name: name.into(), exchange, url: url.to_string(), connection, channel })
    }

    async fn declare(&self, passive: bool) -> Result<usize> {
        let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
        let queue = self.channel.queue_declare(self.name.clone(), options, none()).await?;
        Ok(queue.message_count().try_into()?)
    }
}

fn none() -> FieldTable {
    FieldTable::default()
}

#[async_trait]
impl Client for Queue {
    async fn create(&self, _bytes: usize) -> Result<()> {
        self.declare(false).await?;
        let (name, exchange) = (|| self.name.clone(), self.exchange.clone());
        Ok(self.channel.queue_bind(name(), exchange, name(), Default::default(), none()).await?)
    }

    async fn delete(&self) -> Result<()> {
        let channel = self.connection.create_channel().await?;
        channel.queue_delete(self.name.clone(), Default::default()).await?;
        Ok(channel.exchange_delete(self.exchange.clone(), Default::default()).await?)
    }

    async fn stored(&self) -> Result<usize> {
        self.declare(true).await
    }

    async fn read(&self, ledger: Ledger) -> Result<BoxStream<'static, Result<()>>> {
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let consumer = self.channel.basic_consume(self.name.clone(), "".into(), options, none());
        Ok(consumer.await?.map(move |next| Ok(next.map(|next| ledger.note(&next.data))?)).boxed())
    }

    async fn publish(&self, batch: Batch) -> Result<()> {
        let connection = Connection::connect(&self.url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let (channel, batch) = (&channel, &batch);
        let publish = |n| async move {
            let body = batch.events.body(n);
            let options = BasicPublishOptions { mandatory: true, ..Default::default() };
            let sent = channel.basic_publish(
                self.exchange.clone(),
                self.name.clone(),
                options,
                body.as_bytes(),
                properties(batch, n),
            );
            ensure!(
                matches!(sent.await?.await?, Confirmation::Ack(None)),
                "RabbitMQ refused a message"
            );
            Ok(())
        };
        let confirmations = stream::iter(0..batch.events.count).map(publish);
        confirmations.buffer_unordered(batch.window()).try_collect().await
    }
}

fn properties(batch: &Batch, n: usize) -> BasicProperties {
    let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    let Some(outgoing) = batch.outgoing(n) else { return properties };
    let mut headers = none();
    for (name, value) in outgoing.attributes() {
        headers.insert(["ce-", name].concat().into(), AMQPValue::LongString((*value).into()));
    }
    properties
        .with_message_id(outgoing.envelope.id.as_str().into())
        .with_content_type(outgoing.content_type().unwrap_or_default().into())
        .with_headers(headers)
}
