//! A blocking diesel service on MySQL. It only writes events, with no async runtime, and the
//! `outbox` binary delivers them.
//!
//! ```sh
//! export DATABASE_URL=mysql://app@127.0.0.1/shop
//! cargo run -p examples --features diesel --example stockroom -- kettle 10
//! cargo run -p examples --features diesel --example stockroom -- kettle -3
//! outbox relay --database "$DATABASE_URL" --broker stdout: --drain
//! ```

use std::env;

use anyhow::{Context, Result, bail, ensure};
use diesel::prelude::*;
use diesel::r2d2::ConnectionManager;
use outbox::{Event, Outbox, OutboxExt, block_on};
use serde::Serialize;

use self::schema::stock;

mod schema {
    diesel::table! {
        stock (item) {
            item -> Text,
            units -> BigInt,
        }
    }
}

#[derive(Serialize)]
struct StockChanged<'a> {
    item: &'a str,
    units: i64,
}

impl Event for StockChanged<'_> {
    const TYPE: &'static str = "stock.changed";
    const AGGREGATE: &'static str = "stock";

    fn aggregate_id(&self) -> String {
        self.item.to_owned()
    }
}

/// Creates the tables if they are missing, and connects.
pub fn open(url: &str, outbox: &Outbox) -> Result<MysqlConnection> {
    let mut conn = MysqlConnection::establish(url)?;
    let schema =
        "CREATE TABLE IF NOT EXISTS stock (item VARCHAR(100) PRIMARY KEY, units BIGINT NOT NULL)";
    diesel::sql_query(schema).execute(&mut conn)?;
    block_on(outbox.store(ConnectionManager::<MysqlConnection>::new(url)).migrate())?;
    Ok(conn)
}

/// Adds `change` to an item's stock, and returns the new level.
pub fn adjust(conn: &mut MysqlConnection, outbox: &Outbox, item: &str, change: i64) -> Result<i64> {
    outbox.transaction(conn, |tx| {
        // Write the row first: its lock is what orders this item's events.
        diesel::insert_into(stock::table)
            .values((stock::item.eq(item), stock::units.eq(change)))
            .on_conflict(diesel::dsl::DuplicatedKeys)
            .do_update()
            .set(stock::units.eq(stock::units + change))
            .execute(tx.conn())?;
        // The name as it is stored: to MySQL `Kettle` is the same row, and must be one aggregate.
        let (item, units): (String, i64) = stock::table.find(item).first(tx.conn())?;
        tx.enqueue(StockChanged { item: &item, units })?;
        // An error rolls back the write and the event together.
        ensure!(units >= 0, "there is not enough {item} in stock");
        Ok(units)
    })
}

fn main() -> Result<()> {
    let url = env::var("DATABASE_URL").context("set DATABASE_URL to mysql://…")?;
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [item, change] = &arguments[..] else { bail!("usage: stockroom ITEM CHANGE") };
    let change = change.parse().context("CHANGE must be a whole number")?;

    let outbox = Outbox::default();
    let units = adjust(&mut open(&url, &outbox)?, &outbox, item, change)?;
    println!("{item}: {units} in stock");
    Ok(())
}
