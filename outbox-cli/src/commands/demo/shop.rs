//! The demo's two services: one takes orders, and one invoices them.

use anyhow::Result;
use outbox_consumer::{Consumer, Context, Failure, Handler, async_trait};
use outbox_sql::driver::{IntoPool, Row};
use outbox_store_sqlx::{AnyPool, Backend, Dialect, Event, Inbox, Outbox, SqlInbox, SqlStore};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Executor};

#[derive(Serialize, Deserialize)]
struct OrderPlaced {
    order: i64,
}

impl Event for OrderPlaced {
    const TYPE: &str = "order.placed";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.order.to_string()
    }
}

/// Writes an invoice for each event it is given. Only the guard stands between it and a repeat.
struct Billing {
    table: String,
}

#[async_trait]
impl<C: Send + 'static> Handler<OrderPlaced, C> for Billing
where
    for<'c> &'c mut C: Executor<'c>,
{
    async fn handle(&self, cx: &mut Context<'_, C>, placed: OrderPlaced) -> Result<(), Failure> {
        let insert = format!("INSERT INTO {} VALUES ({})", self.table, placed.order);
        cx.conn().execute(AssertSqlSafe(insert)).await?;
        Ok(())
    }
}

pub struct Shop {
    pub pool: AnyPool,
    pub store: SqlStore,
    /// The outbox's name, and the start of every other table's.
    pub name: String,
    outbox: Outbox,
    inbox: Inbox,
}

impl Shop {
    pub fn new(pool: AnyPool, name: &str) -> Result<Self> {
        let outbox = Outbox::in_table(name)?;
        let inbox = Inbox::named("billing").in_table(&format!("{name}_inbox"))?;
        Ok(Self { store: outbox.store(pool.clone()), pool, name: name.into(), outbox, inbox })
    }

    pub async fn create_tables(&self) -> Result<()> {
        self.store.migrate().await?;
        self.inbox.migrate(self.pool.clone()).await?;
        for table in ["orders", "invoices"] {
            self.sql(&format!("CREATE TABLE {}_{table} (order_id bigint NOT NULL)", self.name))
                .await?;
        }
        Ok(())
    }

    /// Writes an order and its event, and leaves the transaction open.
    pub async fn place<DB: Backend>(
        &self,
        pool: &sqlx::Pool<DB>,
        order: i64,
    ) -> Result<sqlx::Transaction<'static, DB>>
    where
        for<'c> &'c mut DB::Connection: Executor<'c>,
    {
        let mut tx = pool.begin().await?;
        let insert = format!("INSERT INTO {}_orders VALUES ({order})", self.name);
        (&mut *tx).execute(AssertSqlSafe(insert)).await?;
        self.outbox.enqueue(&mut tx, OrderPlaced { order }).await?;
        Ok(tx)
    }

    pub fn billing<DB: Backend>(&self, pool: sqlx::Pool<DB>) -> Consumer<SqlInbox<DB::Connection>>
    where
        for<'c> &'c mut DB::Connection: Executor<'c>,
    {
        Consumer::new(self.inbox.store(pool))
            .on(Billing { table: format!("{}_invoices", self.name) })
    }

    /// The orders in the table `orders` or `invoices`, once for each row.
    pub async fn orders_in(&self, table: &str) -> Result<Vec<i64>> {
        let rows =
            self.sql(&format!("SELECT order_id FROM {}_{table} ORDER BY 1", self.name)).await?;
        Ok(rows.iter().filter_map(|row| row.int(0)).collect())
    }

    pub async fn undelivered(&self) -> Result<u64> {
        Ok(self.store.watch_drain().backlog().await?)
    }

    pub async fn drop_tables(&self) -> Result<()> {
        let name = &self.name;
        let tables = self
            .sql(&match self.store.dialect() {
                Dialect::Postgres => {
                    format!("SELECT tablename::text FROM pg_tables WHERE tablename LIKE '{name}%'")
                }
                Dialect::MySql => format!("SHOW TABLES LIKE '{name}%'"),
                Dialect::Sqlite => format!(
                    "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE '{name}%'"
                ),
            })
            .await?;
        self.sql(&format!("DROP VIEW IF EXISTS {name}_events")).await?;
        for table in tables.iter().filter_map(|row| row.text(0)) {
            self.sql(&format!("DROP TABLE IF EXISTS {table}")).await?;
        }
        Ok(())
    }

    pub async fn sql(&self, sql: &str) -> Result<Vec<Row>> {
        let mut connection = self.pool.clone().into_pool().connect().await?;
        let rows = connection.batch(&[sql.into()]).await?.pop();
        connection.recycle();
        Ok(rows.unwrap_or_default())
    }
}
