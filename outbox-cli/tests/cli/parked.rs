//! `outbox inbox`, beside a consumer.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use outbox_consumer::{Consumer, Context, Failure, Handler, Outcome, async_trait};
use outbox_core::{Event, Incoming, Payload, Timestamp};
use outbox_sql::inbox::Inbox;
use outbox_store_sqlx::SqlxPool;
use serde_json::Value;
use sqlx::SqliteConnection;

use crate::support::{Database, Engine};

#[derive(serde::Deserialize)]
struct Paid(String);

impl Event for Paid {
    const TYPE: &str = "paid";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        unreachable!("it is never enqueued")
    }
}

#[derive(Clone, Default)]
struct Billing(Arc<(AtomicBool, Mutex<Vec<String>>)>);

#[async_trait]
impl Handler<Paid, SqliteConnection> for Billing {
    async fn handle(
        &self,
        _: &mut Context<'_, SqliteConnection>,
        paid: Paid,
    ) -> Result<(), Failure> {
        let (fixed, handled) = &*self.0;
        if paid.0.ends_with("poison") && !fixed.load(SeqCst) {
            return Err(Failure::permanent("no \u{1b}[31minvoice"));
        }
        handled.lock().unwrap().push(paid.0);
        Ok(())
    }
}

fn message(order: &str, id: &str) -> Incoming {
    let attributes = [("id", id), ("source", "shop"), ("type", "paid"), ("subject", order)];
    let attributes = attributes.map(|(name, value)| (name.into(), value.into())).into();
    Incoming {
        attributes,
        body: Payload::Bytes(format!("\"secret {id}\"").into()),
        ..Incoming::default()
    }
}

#[tokio::test]
async fn an_operator_finds_parked_messages_and_retries_or_discards_them() {
    let database = Database::empty(Engine::Sqlite).await;
    let inbox = |words: &[&str]| database.command(&["inbox"]).args(words);
    database.command(&["migrate"]).succeeds().await;
    assert!(inbox(&["list"]).fails().await.contains("outbox migrate --for inbox"));
    database.command(&["migrate", "--for", "inbox"]).succeeds().await;
    let (SqlxPool::Sqlite(pool), billing) = (database.pool.sqlx().clone(), Billing::default())
    else {
        unreachable!()
    };
    let consumer = Consumer::new(Inbox::named("billing").store(pool)).on::<Paid>(billing.clone());
    for (order, id) in [("1", "a-poison"), ("1", "a2"), ("2", "b-poison"), ("2", "b2"), ("3", "c")]
    {
        consumer.deliver(message(order, id)).await.unwrap();
    }

    let listed: Vec<Value> =
        serde_json::from_str(&inbox(&["list", "--json"]).succeeds().await).unwrap();
    let states: Vec<_> = listed.iter().map(|message| &message["state"]).collect();
    assert_eq!(states, ["parked", "waiting", "parked", "waiting"]);
    for words in [&["list"][..], &["show", "--event-id", "a-poison"]] {
        let text = inbox(words).succeeds().await;
        assert!(
            text.contains("invoice") && !text.contains('\u{1b}') && !text.contains("secret"),
            "{text}"
        );
    }
    assert!(inbox(&["show", "a2", "--payload"]).succeeds().await.contains("secret a2"));

    assert!(inbox(&["discard", "--yes"]).fails().await.contains("say what to discard"));
    assert!(
        inbox(&["discard", "--aggregate-id", "2"]).run().await.exited(1).stderr.contains("--yes")
    );
    assert!(
        inbox(&["discard", "--aggregate-id", "2", "--yes"])
            .succeeds()
            .await
            .contains("1 event discarded")
    );
    billing.0.0.store(true, SeqCst);
    consumer.deliver_retried().await.unwrap();
    assert!(
        inbox(&["retry", "--event-id", "a-poison"]).succeeds().await.contains("1 event retried")
    );
    consumer.deliver_retried().await.unwrap();
    assert_eq!(
        *billing.0.1.lock().unwrap(),
        ["secret c", "secret b2", "secret a-poison", "secret a2"]
    );

    // What is parked while the operator reads the question is not what they agreed to lose.
    billing.0.0.store(false, SeqCst);
    let park = async |order, id| consumer.deliver(message(order, id)).await.map(|_| ()).unwrap();
    park("4", "d-poison").await;
    let said = inbox(&["discard", "--all"]).agreed_after(park("5", "e-poison")).await;
    assert!(said.contains("1 event discarded"), "{said}");
    assert!(inbox(&["show"]).succeeds().await.contains("e-poison"));
}

#[tokio::test]
async fn an_operator_sees_kept_types_and_is_told_what_retrying_them_risks() {
    let database = Database::empty(Engine::Sqlite).await;
    let inbox = |words: &[&str]| database.command(&["inbox"]).args(words);
    database.command(&["migrate", "--for", "inbox"]).succeeds().await;
    let (SqlxPool::Sqlite(pool), billing) = (database.pool.sqlx().clone(), Billing::default())
    else {
        unreachable!()
    };
    let before = Consumer::new(Inbox::named("billing").store(pool.clone()));
    let after = Consumer::new(Inbox::named("billing").store(pool.clone())).on(billing.clone());
    after.deliver(message("9", "long ago")).await.unwrap();
    database.sql("UPDATE inbox SET handled_at = 100").await;
    Inbox::named("billing").clean_up(pool).await.unwrap();
    for id in ["a1", "a2", "a3"] {
        before.deliver(message("1", id)).await.unwrap();
    }
    for id in ["old1", "old2"] {
        let stored_at = Some(Timestamp::from_micros(50));
        after.deliver(Incoming { stored_at, ..message("2", id) }).await.unwrap();
    }

    let listed = inbox(&["list", "--limit", "1"]).succeeds().await;
    let listed = listed.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(listed.ends_with("3 billing unhandled paid 2 billing too-old paid"), "{listed}");

    let said = inbox(&["retry", "--all", "--yes"]).run().await.exited(0);
    assert!(said.stdout.contains("3 events retried"), "{}", said.stdout);
    for note in ["out of order", "Leaving 2 events as too old"] {
        assert!(said.stderr.contains(note), "{}", said.stderr);
    }
    assert!(inbox(&["retry", "old1"]).run().await.exited(1).stderr.contains("--yes"));
    assert!(inbox(&["retry", "old1", "--yes"]).run().await.exited(0).stderr.contains("twice"));
    let said = inbox(&["discard", "--state", "too-old", "--yes"]).succeeds().await;
    assert!(said.contains("1 event discarded"), "{said}");

    after.deliver_retried().await.unwrap();
    let mut handled = billing.0.1.lock().unwrap().split_off(1);
    handled.sort_by_key(|body| body.contains("old"));
    assert_eq!(handled, ["secret a1", "secret a2", "secret a3", "secret old1"]);
}

#[tokio::test]
async fn cleanup_deletes_one_consumers_expired_markers_and_records_that_it_did() {
    let database = Database::migrated(Engine::Sqlite).await;
    let cleanup =
        |words: &[&str]| database.command(&["inbox", "cleanup", "--consumer"]).args(words);
    assert!(cleanup(&["billing"]).fails().await.contains("outbox migrate --for inbox"));
    database.command(&["migrate", "--for", "inbox"]).succeeds().await;
    let SqlxPool::Sqlite(pool) = database.pool.sqlx().clone() else { unreachable!() };
    let consumer =
        |name| Consumer::new(Inbox::named(name).store(pool.clone())).on(Billing::default());
    for (name, id) in [("billing", "old"), ("billing", "new"), ("shipping", "old")] {
        consumer(name).deliver(message("1", id)).await.unwrap();
    }
    database.sql("UPDATE inbox SET handled_at = 100 WHERE event_id = 'old'").await;

    assert!(cleanup(&["biling", "--yes"]).fails().await.contains("knows no consumer"));
    assert!(cleanup(&["billing"]).fails().await.contains("1 marker older than 30days"));
    assert!(cleanup(&["billing", "--dry-run"]).succeeds().await.contains("Nothing was changed"));
    let longer = cleanup(&["billing", "--marker-retention", "500years", "--yes"]);
    assert!(longer.succeeds().await.contains("0 markers deleted"));
    assert!(cleanup(&["billing", "--yes"]).succeeds().await.contains("1 marker deleted"));

    for (name, id, outcome) in [
        ("billing", "old", Outcome::Parked),
        ("billing", "new", Outcome::Duplicate),
        ("shipping", "old", Outcome::Duplicate),
    ] {
        let again = Incoming { stored_at: Some(Timestamp::from_micros(50)), ..message("1", id) };
        assert_eq!(consumer(name).deliver(again).await.unwrap(), outcome);
    }
}
