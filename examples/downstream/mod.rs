//! A service's own test suite, on the testkit's rig. It needs no server and never sleeps.
//!
//! ```sh
//! cargo test -p examples --all-features downstream
//! ```

mod shop;

use anyhow::Result;
use outbox::{Outbox, SqlStore};
use outbox_testkit::{Crash, Rig};
use sqlx::SqlitePool;
use sqlx::sqlite::SqliteConnectOptions;
use tempfile::TempDir;

use self::shop::{InvoiceRaised, OrderPaid, billing, pay};

/// A fresh database, with order 42 for 1,250 cents and order 43 for nothing.
async fn set_up() -> Result<(SqlitePool, Rig<SqlStore>, TempDir)> {
    let directory = tempfile::tempdir()?;
    let file = SqliteConnectOptions::new().filename(directory.path().join("shop.db"));
    let pool = SqlitePool::connect_with(file.create_if_missing(true)).await?;
    shop::migrate(&pool).await?;
    sqlx::raw_sql("INSERT INTO orders VALUES (42, 1250, 0), (43, 0, 0)").execute(&pool).await?;
    let rig = Rig::new(Outbox::default().store(pool.clone())).await?;
    Ok((pool, rig, directory))
}

async fn invoiced(pool: &SqlitePool) -> Result<Vec<i64>> {
    Ok(sqlx::query_scalar("SELECT order_id FROM invoices").fetch_all(pool).await?)
}

#[tokio::test]
async fn an_order_is_announced_as_paid_once() -> Result<()> {
    let (pool, mut rig, _files) = set_up().await?;
    pay(&pool, 42).await?;
    assert!(pay(&pool, 42).await.is_err());
    assert_eq!(rig.pending::<OrderPaid>().await?, [OrderPaid { order_id: 42, cents: 1250 }]);
    Ok(())
}

#[tokio::test]
async fn a_resent_payment_is_invoiced_once() -> Result<()> {
    let (pool, mut rig, _files) = set_up().await?;
    let id = pay(&pool, 42).await?;
    rig.relay_until_crash(Crash::AfterPublishBeforeSettle).await?;
    rig.drain().await?;
    assert_eq!(rig.broker().copies_of(&id), 2);

    let seen = rig.deliver_to(&billing(&pool)).await?;
    assert_eq!((seen.handled, seen.duplicates, seen.parked), (1, 1, 0));
    assert_eq!(invoiced(&pool).await?, [42]);
    assert_eq!(rig.pending::<InvoiceRaised>().await?, [InvoiceRaised { order_id: 42 }]);
    Ok(())
}

#[tokio::test]
async fn billing_survives_a_crash_on_either_side_of_its_commit() -> Result<()> {
    for point in [Crash::BeforeCommit, Crash::AfterCommitBeforeAck] {
        let (pool, mut rig, _files) = set_up().await?;
        pay(&pool, 42).await?;
        rig.drain().await?;
        rig.deliver_until_crash(&billing(&pool), point).await?;
        rig.deliver_to(&billing(&pool)).await?;
        assert_eq!(invoiced(&pool).await?, [42], "{point:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_free_order_is_parked_and_holds_up_no_other_even_when_all_comes_again() -> Result<()> {
    let (pool, mut rig, _files) = set_up().await?;
    pay(&pool, 43).await?;
    pay(&pool, 42).await?;
    rig.drain().await?;
    assert_eq!(rig.deliver_to(&billing(&pool)).await?.parked, 1);
    assert_eq!(rig.redeliver_to(&billing(&pool)).await?.handled, 0);
    assert_eq!(invoiced(&pool).await?, [42]);
    Ok(())
}
