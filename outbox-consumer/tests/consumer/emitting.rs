//! Follow-up events: their ids, and code that emits from a request or a handler.

use outbox_consumer::{Consumer, Failure};
use outbox_core::{Emitter, Incoming, Message};
use outbox_store_sqlx::{Dialect, Inbox};
use sqlx::SqliteConnection;

use crate::fixture::{Counted, Site};
use crate::variant::{Sql, SqlxSqlite, Variant};

fn from_shop(site: &Site, message: Message) -> Incoming {
    let mut message = site.incoming(message);
    message.attributes.retain(|(name, _)| name != "source");
    message.attributes.push(("source".into(), "shop".into()));
    message
}

async fn column(site: &Site, name: &str) -> Vec<String> {
    let rows = site.sql(&format!("SELECT {name} FROM @outbox ORDER BY id")).await;
    rows.iter().map(|row| row.text(0).unwrap_or_default()).collect()
}

#[tokio::test]
async fn a_follow_ups_id_depends_on_its_name_cause_type_aggregate_and_ordinal_alone() {
    let site = Site::new(Dialect::Sqlite).await;
    let outbox = site.outbox().await;
    let emit = async |consumer: &str, name: &str, step, follow_ups: &'static str| {
        site.sql("DELETE FROM @outbox").await;
        let inbox = Inbox::named(consumer).in_table(&format!("{}.inbox", site.schema)).unwrap();
        let consumer = Consumer::new(inbox.store(SqlxSqlite::pool(&site.url)));
        let consumer = if name.is_empty() { consumer } else { consumer.emit_as(name) };
        let consumer = consumer.emit_to(outbox.clone()).on_async(async move |cx, _: Counted| {
            for follow_up in follow_ups.split(' ') {
                let (event_type, invoice) = follow_up.split_once('/').unwrap();
                let message = Message::bytes("invoice", invoice, event_type, []);
                cx.emit(if event_type == "named" { message.id("mine") } else { message }).await?;
            }
            Ok(())
        });
        consumer.deliver(from_shop(&site, Counted::message(0, step))).await.unwrap();
        column(&site, "event_id").await
    };
    let ids = emit("billing", "", 1, "raised/7 raised/7 raised/8 sent/7 named/7").await;
    assert_eq!(
        [&ids[0], &ids[4]],
        ["185f175c-c53f-80de-816c-0194160aa3e7", "mine"],
        "no release may change an id"
    );
    assert_eq!(std::collections::HashSet::<_>::from_iter(&ids).len(), 5);

    // The rebuild's handler emits in another order, and something new.
    let again = emit("billing-2", "billing", 1, "new/7 sent/7 raised/7 raised/8 raised/7").await;
    assert_eq!(again[1..], [3, 0, 2, 1].map(|place| ids[place].clone()));
    let of_others =
        [emit("shipping", "", 1, "raised/7").await, emit("billing", "", 2, "raised/7").await];
    assert!(of_others.concat().iter().chain(&again[..1]).all(|id| !ids.contains(id)));
}

async fn pay(
    work: &mut impl Emitter<Connection = SqliteConnection>,
    schema: &str,
    step: i64,
) -> Result<(), Failure> {
    work.conn().run(&Counted { counter: 0, step }.sql(schema)).await?;
    work.emit(Counted { counter: 9, step }).await?;
    Ok(())
}

#[tokio::test]
async fn one_function_emits_from_a_request_and_from_a_handler_with_cause_and_correlation() {
    let site = Site::new(Dialect::Sqlite).await;
    let outbox = site.outbox().await;
    let mut tx = SqlxSqlite::pool(&site.url).begin().await.unwrap();
    let mut request = outbox.within(&mut tx).correlation_id("request").causation_id("command");
    pay(&mut request, &site.prefix, 1).await.unwrap();
    tx.commit().await.unwrap();

    let consumer = site.consumer::<SqlxSqlite>().on_async(async |cx, event: Counted| {
        let schema = &cx.metadata().source;
        pay(cx, schema, event.step).await
    });
    let message = |counter| site.incoming(Counted::message(counter, 2).correlation_id("chat"));
    consumer.deliver(message(1)).await.unwrap();
    assert!(site.parked().await[0].reason.as_ref().unwrap().contains("`emit_to`"));
    consumer.emit_to(outbox).deliver(message(0)).await.unwrap();

    assert_eq!(site.counters().await, [2]);
    assert_eq!(column(&site, "causation_id").await, ["command", "0-2"]);
    assert_eq!(column(&site, "correlation_id").await, ["request", "chat"]);
}
