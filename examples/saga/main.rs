//! A saga across three services, each with its own SQLite file, relay and consumer, over a broker in
//! memory. An order reserves stock and is then paid. If it is declined or times out, the steps
//! that were taken are undone.
//!
//! ```sh
//! cargo run -p examples --example saga
//! ```

mod events;
mod inventory;
mod order;
mod payment;
mod service;

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;
use outbox_testkit::MemoryBroker;

use self::events::OrderPlaced;
use self::service::{Handlers, Service};

/// Takes four orders to their ends, and reports what happened.
pub async fn run(out: &mut impl Write) -> Result<()> {
    let (directory, broker) = (tempfile::tempdir()?, MemoryBroker::new());
    let start =
        |name, schema, handlers| Service::start(name, schema, handlers, directory.path(), &broker);
    let orders = start("order", order::SCHEMA, order::handlers).await?;
    let inventory = start("inventory", inventory::SCHEMA, inventory::handlers).await?;
    let all_closed = "SELECT count(*) = 0 FROM orders WHERE state = 'open'";

    // The payment service is not up yet, so the first order times out. It is charged too late.
    let first = OrderPlaced { order_id: 1, units: 1, cents: 2_000 };
    order::place(&orders.pool, first, Duration::from_secs(1)).await?;
    orders.until(all_closed).await?;
    let payments = start("payment", payment::SCHEMA, payment::handlers).await?;
    payments.until("SELECT count(*) = 1 FROM ledger WHERE cents < 0").await?;

    // One order that works, one over the card's limit, and one for more than there is.
    for (order_id, units, cents) in [(2, 2, 4_000), (3, 6, 12_000), (4, 50, 100_000)] {
        let placed = OrderPlaced { order_id, units, cents };
        order::place(&orders.pool, placed, Duration::from_secs(900)).await?;
    }
    orders.until(all_closed).await?;
    // The order service's last word may still be on its way.
    orders.until("SELECT count(*) = 0 FROM outbox").await?;
    inventory.until("SELECT count(*) = 1 FROM reservations").await?;

    let (messages, ended) = (broker.messages(), "SELECT id, state FROM orders ORDER BY id");
    for (id, state) in sqlx::query_as::<_, (i64, String)>(ended).fetch_all(&orders.pool).await? {
        writeln!(out, "order {id}: {state}")?;
        for sent in messages.iter().filter(|sent| sent.envelope.aggregate_id == id.to_string()) {
            writeln!(out, "    {}", sent.envelope.event_type)?;
        }
    }
    let units: i64 =
        sqlx::query_scalar("SELECT units FROM stock").fetch_one(&inventory.pool).await?;
    let cents: i64 =
        sqlx::query_scalar("SELECT sum(cents) FROM ledger").fetch_one(&payments.pool).await?;
    writeln!(out, "{units} of 10 units are left, and {cents} cents were kept")?;

    tokio::try_join!(orders.stop(), inventory.stop(), payments.stop())?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    run(&mut stdout()).await
}
