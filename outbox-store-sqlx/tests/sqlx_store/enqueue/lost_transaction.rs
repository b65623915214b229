//! The database has rolled the transaction back, and the caller has ignored the error.

use outbox_store_sqlx::{Dialect, Message};

use super::execute;
use crate::fixture::{Database, Writer, on, with_transaction};

fn paid() -> Message {
    Message::bytes("order", "1", "paid", [])
}

async fn create_orders(db: &Database) {
    db.sql("CREATE TABLE @outbox_orders (id INT PRIMARY KEY, paid INT NOT NULL)").await;
    db.sql("INSERT INTO @outbox_orders VALUES (1, 0), (2, 0)").await;
}

/// Neither the first try, nor a later one, nor the commit may leave an event behind.
async fn assert_nothing_can_be_enqueued(db: &Database, mut writer: Writer) {
    let one = with_transaction!(&mut writer, tx => db.outbox.enqueue(tx, paid()).await.map(drop));
    let batch = [paid(), paid()];
    let many =
        with_transaction!(&mut writer, tx => db.outbox.enqueue_all(tx, batch).await.map(drop));
    let committed = with_transaction!(writer, tx => tx.commit().await);
    assert_eq!(committed.is_ok(), db.store.dialect() == Dialect::MySql);
    assert_eq!(db.sql("SELECT count(*) FROM @outbox").await[0].int(0), Some(0));
    for error in [one.unwrap_err(), many.unwrap_err()] {
        assert!(error.to_string().contains("retry the whole transaction"), "{error}");
    }
}

on!(mysql: an_event_is_refused_after_an_ignored_deadlock);
async fn an_event_is_refused_after_an_ignored_deadlock(db: &Database) {
    create_orders(db).await;
    let pay = async |writer: &mut Writer, id: i32| {
        execute(db, writer, &format!("UPDATE @outbox_orders SET paid = 1 WHERE id = {id}")).await
    };
    let (mut first, mut second) = (db.writer().await, db.writer().await);
    for (writer, id) in [(&mut first, 1), (&mut second, 2)] {
        pay(writer, id).await.unwrap();
        // The statement is prepared while all is well.
        with_transaction!(writer, tx => db.outbox.enqueue(tx, paid()).await).unwrap();
    }
    let (victim, survivor) = match tokio::join!(pay(&mut first, 2), pay(&mut second, 1)) {
        (Err(_), Ok(())) => (first, second),
        (Ok(()), Err(_)) => (second, first),
        other => panic!("no deadlock: {other:?}"),
    };
    with_transaction!(survivor, tx => tx.rollback().await).unwrap();
    assert_nothing_can_be_enqueued(db, victim).await;
}

on!(sqlite: an_event_is_refused_after_an_ignored_rollback);
async fn an_event_is_refused_after_an_ignored_rollback(db: &Database) {
    create_orders(db).await;
    let mut writer = db.writer().await;
    with_transaction!(&mut writer, tx => db.outbox.enqueue(tx, paid()).await).unwrap();
    let conflict = "INSERT OR ROLLBACK INTO @outbox_orders VALUES (1, 1)";
    execute(db, &mut writer, conflict).await.unwrap_err();
    assert_nothing_can_be_enqueued(db, writer).await;
}

on!(mysql, sqlite: an_ignored_error_that_spared_the_transaction_refuses_nothing);
async fn an_ignored_error_that_spared_the_transaction_refuses_nothing(db: &Database) {
    create_orders(db).await;
    let mut writer = db.writer().await;
    execute(db, &mut writer, "SAVEPOINT theirs").await.unwrap();
    execute(db, &mut writer, "INSERT INTO @outbox_orders VALUES (1, 1)").await.unwrap_err();
    with_transaction!(&mut writer, tx => db.outbox.enqueue(tx, paid()).await).unwrap();
    execute(db, &mut writer, "RELEASE SAVEPOINT theirs").await.unwrap();
    with_transaction!(writer, tx => tx.commit().await).unwrap();
    assert_eq!(db.pending().await.len(), 1);
}
