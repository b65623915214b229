//! Creating what is missing. What exists is left as it is, and needs no permission to configure.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use outbox_core::BrokerError;

use crate::connection::{Connection, NOT_FOUND, Refusal};

/// The server's answer, unless the connection failed.
pub(crate) type Answer<T> = Result<Result<T, Refusal>, BrokerError>;

/// What a queue reports of itself.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    /// Messages that no consumer holds.
    pub ready: u32,
    pub consumers: u32,
}

pub(crate) async fn ensure_exchange(connection: &Connection) -> Answer<()> {
    match find_exchange(connection).await? {
        Err(refusal) if refusal.code == NOT_FOUND => declare_exchange(connection, false).await,
        answer => Ok(answer),
    }
}

pub(crate) async fn find_exchange(connection: &Connection) -> Answer<()> {
    // The default exchange always exists, and RabbitMQ refuses any question about it.
    if connection.settings.exchange.as_str().is_empty() {
        return Ok(Ok(()));
    }
    declare_exchange(connection, true).await
}

pub(crate) async fn declare_exchange(connection: &Connection, passive: bool) -> Answer<()> {
    let options = ExchangeDeclareOptions { passive, durable: true, ..Default::default() };
    let channel = connection.channel().await?;
    let name = connection.settings.exchange.clone();
    let kind = ExchangeKind::Topic;
    connection.ask(channel.exchange_declare(name, kind, options, FieldTable::default())).await
}

pub(crate) async fn ensure_queue(connection: &Connection, queue: &ShortString) -> Answer<()> {
    let mut answer = count(connection, queue).await?;
    if answer.as_ref().is_err_and(|refusal| refusal.code == NOT_FOUND) {
        let mut arguments = of_type("quorum");
        arguments.insert("x-single-active-consumer".into(), true.into());
        // RabbitMQ 4 drops a message after 20 deliveries, and every reconnect counts as one.
        // Its -1 for "no limit" is refused by RabbitMQ 3.
        arguments.insert("x-delivery-limit".into(), i32::MAX.into());
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        answer = declare_queue(connection, queue, durable, arguments).await?;
    }
    Ok(answer.map(drop))
}

pub(crate) async fn bind(
    connection: &Connection,
    queue: &ShortString,
    pattern: &ShortString,
) -> Answer<()> {
    let channel = connection.channel().await?;
    let exchange = connection.settings.exchange.clone();
    let options = QueueBindOptions::default();
    let arguments = FieldTable::default();
    connection
        .ask(channel.queue_bind(queue.clone(), exchange, pattern.clone(), options, arguments))
        .await
}

pub(crate) async fn count(connection: &Connection, queue: &ShortString) -> Answer<Counts> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    declare_queue(connection, queue, passive, FieldTable::default()).await
}

/// Declares an empty queue that only this connection may own, and that goes when it does.
pub(crate) async fn lock(connection: &Connection, name: &ShortString) -> Answer<()> {
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    Ok(declare_queue(connection, name, exclusive, of_type("classic")).await?.map(drop))
}

async fn declare_queue(
    connection: &Connection,
    queue: &ShortString,
    options: QueueDeclareOptions,
    arguments: FieldTable,
) -> Answer<Counts> {
    let channel = connection.channel().await?;
    let answer = connection.ask(channel.queue_declare(queue.clone(), options, arguments)).await?;
    Ok(answer
        .map(|found| Counts { ready: found.message_count(), consumers: found.consumer_count() }))
}

fn of_type(queue_type: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(queue_type.into()));
    arguments
}
