//! The code under test: paying for an order, and a consumer that invoices it.

use outbox::inbox::SqlInbox;
use outbox::{Consumer, Context, Event, EventId, Failure, Handler, Inbox, Outbox, async_trait};
use serde::{Deserialize, Serialize};
use sqlx::{SqliteConnection, SqlitePool};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct OrderPaid {
    pub order_id: i64,
    pub cents: i64,
}

impl Event for OrderPaid {
    const TYPE: &str = "order.paid";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.order_id.to_string()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct InvoiceRaised {
    pub order_id: i64,
}

impl Event for InvoiceRaised {
    const TYPE: &str = "invoice.raised";
    const AGGREGATE: &str = "invoice";

    fn aggregate_id(&self) -> String {
        self.order_id.to_string()
    }
}

pub async fn migrate(pool: &SqlitePool) -> anyhow::Result<()> {
    let schema = "CREATE TABLE orders (id INTEGER PRIMARY KEY, cents INTEGER, paid INTEGER);
                  CREATE TABLE invoices (order_id INTEGER, cents INTEGER)";
    sqlx::raw_sql(schema).execute(pool).await?;
    Outbox::default().store(pool.clone()).migrate().await?;
    Inbox::named("billing").migrate(pool.clone()).await?;
    Ok(())
}

pub async fn pay(pool: &SqlitePool, order_id: i64) -> anyhow::Result<EventId> {
    let mut tx = pool.begin_with("BEGIN IMMEDIATE").await?;
    let pay = "UPDATE orders SET paid = true WHERE id = ? AND NOT paid RETURNING cents";
    let cents = sqlx::query_scalar(pay).bind(order_id).fetch_one(&mut *tx).await?;
    let id = Outbox::default().enqueue(&mut tx, OrderPaid { order_id, cents }).await?;
    tx.commit().await?;
    Ok(id)
}

struct Billing;

#[async_trait]
impl Handler<OrderPaid, SqliteConnection> for Billing {
    async fn handle(
        &self,
        cx: &mut Context<'_, SqliteConnection>,
        paid: OrderPaid,
    ) -> Result<(), Failure> {
        if paid.cents <= 0 {
            return Err(Failure::permanent("there is nothing to invoice"));
        }
        let invoice = sqlx::query("INSERT INTO invoices VALUES (?, ?)");
        invoice.bind(paid.order_id).bind(paid.cents).execute(cx.conn()).await?;
        cx.emit(InvoiceRaised { order_id: paid.order_id }).await?;
        Ok(())
    }
}

pub fn billing(pool: &SqlitePool) -> Consumer<SqlInbox<SqliteConnection>> {
    let inbox = Inbox::named("billing").store(pool.clone());
    Consumer::new(inbox).emit_to(Outbox::default()).on(Billing)
}
