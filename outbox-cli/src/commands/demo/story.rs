//! What the demo does and says. Every number that it prints is counted as it runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use outbox_consumer::Outcome;
use outbox_core::{Broker, BrokerError, Incoming, Subscriber};
use outbox_store_sqlx::Backend;
use sqlx::Executor;

use super::relays;
use super::shop::Shop;

const DECLINED: i64 = 3;

macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_all(&mut std::io::stdout(), (format!($($text)*) + "\n").as_bytes())?
    };
}
pub(super) use say;

pub struct Stage<B, S> {
    pub broker: B,
    pub subscriber: S,
    pub label: &'static str,
    /// The broker itself recognises a resend, and stores it once.
    pub drops_resends: bool,
}

pub async fn tell<DB: Backend>(
    shop: &Shop,
    pool: sqlx::Pool<DB>,
    stage: Stage<impl Broker + 'static, impl Subscriber>,
) -> Result<()>
where
    for<'c> &'c mut DB::Connection: Executor<'c>,
{
    let Stage { broker, mut subscriber, label, drops_resends } = stage;
    shop.create_tables().await?;
    say!("A shop on {}, {label}, and a billing service.", DB::NAME);

    say!("\n1. The shop writes each order and its event in one transaction.");
    for order in 1..=4 {
        let tx = shop.place(&pool, order).await?;
        if order == DECLINED {
            tx.rollback().await?;
            say!("   order {order}  card declined: rolled back, and its event with it");
        } else {
            tx.commit().await?;
            say!("   order {order}  committed");
        }
    }

    let relaying = async {
        let broker = Arc::new(broker);
        say!("\n2. A relay publishes the events, and crashes before it can record that.");
        let first = relays::crash_before_settling(shop, broker.clone()).await?;
        say!(
            "   {first} reached the broker, and {} are still in the outbox",
            shop.undelivered().await?
        );

        say!("\n3. The shop needs neither relay nor broker to go on.");
        shop.place(&pool, 5).await?.commit().await?;
        say!("   order 5  committed");

        say!("\n4. Another relay takes over when the first one's lease runs out.");
        let second = relays::drain(shop, broker).await?;
        say!(
            "   {second} reached the broker, and {} are still in the outbox",
            shop.undelivered().await?
        );
        Ok(first + second)
    };
    // On RabbitMQ it is the first receive that creates the queue.
    let (sent, first) = tokio::try_join!(relaying, receive(&mut subscriber))?;

    say!("\n5. Billing reads everything, behind the guard.");
    let (billing, orders) = (shop.billing(pool), shop.orders_in("orders").await?);
    let (mut invoiced, mut repeats, mut first) = (0, 0, Some(first));
    let events = orders.len() as u64;
    while invoiced < events || (invoiced + repeats < sent && !drops_resends) {
        let (receipt, message) = match first.take() {
            Some(first) => first,
            None => receive(&mut subscriber).await?,
        };
        let [order, id] = ["subject", "id"].map(|name| message.attribute(name).unwrap_or_default());
        let (count, verdict) = match billing.deliver(message.clone()).await? {
            Outcome::Handled => (&mut invoiced, "invoiced"),
            Outcome::Duplicate => (&mut repeats, "seen before: dropped"),
            other => bail!("billing could not handle order {order}: {other:?}"),
        };
        *count += 1;
        say!("   order {order}  event {id}  {verdict}");
        subscriber.acknowledge(receipt);
    }
    subscriber.close().await;
    if drops_resends {
        say!("   {label} recognised {} resends itself", sent - invoiced - repeats);
    }

    let invoices = shop.orders_in("invoices").await?;
    say!(
        "\n{events} orders, {sent} messages sent, {repeats} repeats dropped by the guard, {} invoices.",
        invoices.len()
    );
    ensure!(invoices == orders, "orders {orders:?} were committed, but {invoices:?} were invoiced");
    say!("Every committed order was invoiced once, and the rolled-back one never.");
    Ok(())
}

async fn receive<S: Subscriber>(subscriber: &mut S) -> Result<(S::Receipt, Incoming)> {
    loop {
        match subscriber.receive().await {
            // The topic or stream does not exist until the first event is published.
            Err(BrokerError::Unavailable(_)) => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            received => return Ok(received?),
        }
    }
}
