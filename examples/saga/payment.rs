//! The payment service charges for reserved stock, and refunds on request.

use outbox::{Context, Failure};
use sqlx::SqliteConnection;

use super::Handlers;
use super::events::{PaymentDeclined, PaymentTaken, RefundRequested, StockReserved};

pub const SCHEMA: &str = "CREATE TABLE ledger (order_id INTEGER NOT NULL, cents INTEGER NOT NULL)";

const CARD_LIMIT_CENTS: i64 = 10_000;

pub fn handlers(consumer: Handlers) -> Handlers {
    consumer.on_async(charge).on_async(refund)
}

async fn charge(
    cx: &mut Context<'_, SqliteConnection>,
    StockReserved { order_id, cents }: StockReserved,
) -> Result<(), Failure> {
    if cents > CARD_LIMIT_CENTS {
        // A refusal is an answer. A `Failure` would mean that the handler could not give one.
        cx.emit(PaymentDeclined { order_id }).await?;
        return Ok(());
    }
    let charge = sqlx::query("INSERT INTO ledger VALUES (?, ?)");
    charge.bind(order_id).bind(cents).execute(cx.conn()).await?;
    cx.emit(PaymentTaken { order_id }).await?;
    Ok(())
}

async fn refund(
    cx: &mut Context<'_, SqliteConnection>,
    RefundRequested { order_id }: RefundRequested,
) -> Result<(), Failure> {
    let refund = "INSERT INTO ledger SELECT order_id, -cents FROM ledger WHERE order_id = ?";
    sqlx::query(refund).bind(order_id).execute(cx.conn()).await?;
    Ok(())
}
