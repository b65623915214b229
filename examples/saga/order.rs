//! The order service decides how each saga ends.

use std::time::Duration;

use outbox::{Context, Failure, Message, Outbox};
use sqlx::{SqliteConnection, SqlitePool};

use super::Handlers;
use super::events::*;

pub const SCHEMA: &str = "CREATE TABLE orders (id INTEGER PRIMARY KEY, state TEXT NOT NULL)";

/// Starts a saga, which is cancelled unless it is paid within `patience`.
pub async fn place(
    pool: &SqlitePool,
    order: OrderPlaced,
    patience: Duration,
) -> anyhow::Result<()> {
    let (outbox, order_id) = (Outbox::default(), order.order_id);
    let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::query("INSERT INTO orders VALUES (?, 'open')").bind(order_id).execute(&mut *tx).await?;
    outbox.enqueue(&mut tx, order).await?;
    // The timeout is an event too, so it survives any restart.
    let deadline = Message::json(&DeadlinePassed { order_id })?.deliver_after(patience);
    outbox.enqueue(&mut tx, deadline).await?;
    Ok(tx.commit().await?)
}

pub fn handlers(consumer: Handlers) -> Handlers {
    consumer
        .on_async(async |cx, PaymentTaken { order_id }| confirm(cx, order_id).await)
        .on_async(async |cx, StockRefused { order_id }| cancel(cx, order_id, "out of stock").await)
        .on_async(async |cx, PaymentDeclined { order_id }| cancel(cx, order_id, "declined").await)
        .on_async(async |cx, DeadlinePassed { order_id }| cancel(cx, order_id, "timed out").await)
}

async fn confirm(cx: &mut Context<'_, SqliteConnection>, order_id: i64) -> Result<(), Failure> {
    if !close(cx, order_id, "confirmed").await? {
        // The deadline came first, so the money goes back.
        cx.emit(RefundRequested { order_id }).await?;
    }
    Ok(())
}

async fn cancel(
    cx: &mut Context<'_, SqliteConnection>,
    order_id: i64,
    why: &str,
) -> Result<(), Failure> {
    if close(cx, order_id, why).await? {
        cx.emit(OrderCancelled { order_id }).await?;
    }
    Ok(())
}

/// The payment and the deadline race. Only the first finds the order open.
async fn close(
    cx: &mut Context<'_, SqliteConnection>,
    order_id: i64,
    state: &str,
) -> sqlx::Result<bool> {
    let close = sqlx::query("UPDATE orders SET state = ? WHERE id = ? AND state = 'open'");
    Ok(close.bind(state).bind(order_id).execute(cx.conn()).await?.rows_affected() == 1)
}
