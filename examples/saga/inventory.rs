//! The inventory service reserves stock, and gives it back when an order is cancelled.

use outbox::{Context, Failure};
use sqlx::SqliteConnection;

use super::Handlers;
use super::events::{OrderCancelled, OrderPlaced, StockRefused, StockReserved};

pub const SCHEMA: &str = "
    CREATE TABLE reservations (order_id INTEGER PRIMARY KEY, units INTEGER NOT NULL);
    CREATE VIEW stock AS SELECT 10 - coalesce(sum(units), 0) AS units FROM reservations";

/// Both events are of one aggregate, so a cancellation never overtakes its order.
pub fn handlers(consumer: Handlers) -> Handlers {
    consumer.on_async(reserve).on_async(release)
}

async fn reserve(
    cx: &mut Context<'_, SqliteConnection>,
    OrderPlaced { order_id, units, cents }: OrderPlaced,
) -> Result<(), Failure> {
    let reserve =
        sqlx::query("INSERT INTO reservations SELECT ?1, ?2 FROM stock WHERE units >= ?2");
    match reserve.bind(order_id).bind(units).execute(cx.conn()).await?.rows_affected() {
        0 => cx.emit(StockRefused { order_id }).await?,
        _ => cx.emit(StockReserved { order_id, cents }).await?,
    };
    Ok(())
}

async fn release(
    cx: &mut Context<'_, SqliteConnection>,
    OrderCancelled { order_id }: OrderCancelled,
) -> Result<(), Failure> {
    let release = sqlx::query("DELETE FROM reservations WHERE order_id = ?");
    release.bind(order_id).execute(cx.conn()).await?;
    Ok(())
}
