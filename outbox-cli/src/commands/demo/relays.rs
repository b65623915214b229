//! Real relays, with a tap on the line to the broker that counts, and can stage a crash.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use outbox_core::{Broker, BrokerError, Outcome, Outgoing};
use outbox_relay::{Config, Relay};
use tokio::sync::watch;
use tokio::time::sleep;

use super::shop::Shop;

const A_MOMENT: Duration = Duration::from_millis(50);

/// Publishes what is pending, and dies before it hears so. Returns how many the broker took.
pub async fn crash_before_settling(shop: &Shop, broker: Arc<impl Broker + 'static>) -> Result<u64> {
    let due = shop.undelivered().await?;
    let (relay, mut acknowledged) = start(shop, broker, true).await?;
    let published = *acknowledged.wait_for(|count| *count >= due).await?;
    // Dropping a relay stops it as a crash would: nothing is settled, and its lease is left behind.
    drop(relay);
    Ok(published)
}

/// Runs until the outbox is empty. Returns how many events the broker took.
pub async fn drain(shop: &Shop, broker: Arc<impl Broker + 'static>) -> Result<u64> {
    let (relay, acknowledged) = start(shop, broker, false).await?;
    while shop.undelivered().await? > 0 {
        sleep(A_MOMENT).await;
    }
    relay.shutdown(Duration::from_secs(10)).await?;
    Ok(*acknowledged.borrow())
}

async fn start(
    shop: &Shop,
    broker: Arc<impl Broker + 'static>,
    doomed: bool,
) -> Result<(Relay, watch::Receiver<u64>)> {
    let (acknowledged, count) = watch::channel(0);
    let config = Config { lease: Duration::from_secs(2), ..Config::default() };
    let builder = Relay::builder(shop.store.clone(), Tap { broker, acknowledged, doomed });
    Ok((builder.config(config).destination(&shop.name)?.start().await?, count))
}

struct Tap<B> {
    broker: Arc<B>,
    acknowledged: watch::Sender<u64>,
    /// The relay is never told of an acknowledgement.
    doomed: bool,
}

impl<B: Broker> Broker for Tap<B> {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        loop {
            match self.broker.publish(message).await {
                Outcome::Acked => break,
                // The consumer is still binding its queue. A doomed relay would never learn that
                // the destination has opened.
                Outcome::Unusable(_) if self.doomed => sleep(A_MOMENT).await,
                failure => return failure,
            }
        }
        self.acknowledged.send_modify(|count| *count += 1);
        if self.doomed { pending().await } else { Outcome::Acked }
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        self.broker.probe().await
    }
}
