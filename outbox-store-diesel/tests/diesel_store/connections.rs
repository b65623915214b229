//! What becomes of a connection when a call is dropped, or its server goes away.

use std::time::Duration;

use diesel::r2d2::ConnectionManager;
use diesel::{MysqlConnection, PgConnection};
use diesel_async::{AsyncMysqlConnection, AsyncPgConnection};
use outbox_sql::driver::{IntoPool, Pool};
use outbox_store_diesel::{DbError, DbErrorKind};
use outbox_testkit::{Outage, Proxy};
use tokio::time::timeout;
use url::Url;

use crate::fixture::Database;
use crate::variant::{self, deadpool_of, r2d2_pool, server};

const POSTGRES: &str = "TEST_POSTGRES_URL";
const MYSQL: &str = "TEST_MYSQL_URL";

/// A proxy to a server, and the URL that leads through it.
pub async fn detour(variable: &str) -> (Proxy, String) {
    let mut url = Url::parse(&server(variable)).unwrap();
    let upstream = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    let proxy = Proxy::start(upstream).await.unwrap();
    url.set_port(Some(proxy.address().port())).unwrap();
    (proxy, url.into())
}

async fn ping(pool: &dyn Pool) -> Result<(), DbError> {
    let mut connection = pool.connect().await?;
    connection.batch(&["SELECT 1".into()]).await?;
    connection.recycle();
    Ok(())
}

/// Each pool has one place, so a connection that went back would be the next one lent.
#[tokio::test]
async fn a_dropped_connection_is_closed_and_not_lent_again_in_its_transaction() {
    let (postgres, mysql) = (server(POSTGRES), server(MYSQL));
    for variant in [
        variant::postgres(),
        variant::postgres().storing_on(r2d2_pool::<PgConnection>(&postgres, 1)),
        variant::postgres().storing_on(deadpool_of!(AsyncPgConnection, &postgres, 1)),
        variant::mysql(),
        variant::mysql().storing_on(r2d2_pool::<MysqlConnection>(&mysql, 1)),
        variant::mysql().storing_on(deadpool_of!(AsyncMysqlConnection, &mysql, 1)),
        variant::sqlite(),
        variant::async_sqlite(),
    ] {
        Database::run(variant, async |db| {
            let mut connection = db.variant.pool.0.connect().await.unwrap();
            connection
                .script(&db.expand("BEGIN; INSERT INTO @orders VALUES (1), (2)"))
                .await
                .unwrap();
            drop(connection);
            // This waits for that transaction to end, or repeats its key if it runs inside it.
            db.sql("INSERT INTO @orders VALUES (1)").await.unwrap();
            assert_eq!(db.committed().await, "1 / ");
        })
        .await;
    }
}

/// The proxy and the timers share this runtime's one thread: a call that blocked it would hang.
#[tokio::test]
async fn outages_block_no_runtime_thread_and_starve_no_store() {
    type Open = fn(String) -> Box<dyn Pool>;
    let pools: [(&str, Open); 4] = [
        (POSTGRES, |url| ConnectionManager::<PgConnection>::new(url).into_pool()),
        (POSTGRES, |url| deadpool_of!(AsyncPgConnection, url, 1).into_pool()),
        (MYSQL, |url| ConnectionManager::<MysqlConnection>::new(url).into_pool()),
        (MYSQL, |url| deadpool_of!(AsyncMysqlConnection, url, 1).into_pool()),
    ];
    for (variable, open) in pools {
        let (proxy, url) = detour(variable).await;
        let pool = open(url);
        ping(&*pool).await.unwrap();

        let mut lent = pool.connect().await.unwrap();
        proxy.interrupt(Outage::Silent);
        let moment = Duration::from_millis(20);
        assert!(timeout(moment, lent.script("SELECT 1")).await.is_err());
        drop(lent);
        for _ in 0..12 {
            assert!(timeout(moment, ping(&*pool)).await.is_err());
        }
        proxy.resume();
        let recovers = async {
            while !matches!(timeout(Duration::from_secs(5), ping(&*pool)).await, Ok(Ok(()))) {}
        };
        timeout(Duration::from_secs(60), recovers).await.expect("the pool is starved");

        let mut lent = pool.connect().await.unwrap();
        proxy.interrupt(Outage::Cut);
        let error = lent.batch(&["SELECT 1".into()]).await.err().unwrap();
        assert_eq!(error.kind(), DbErrorKind::Unavailable, "{error}");
    }
}

#[tokio::test]
async fn a_store_reuses_its_own_connections() {
    let (proxy, url) = detour(POSTGRES).await;
    let pool = ConnectionManager::<PgConnection>::new(url).into_pool();
    for _ in 0..100 {
        ping(&*pool).await.unwrap();
    }
    assert!(proxy.connections() < 20, "{} connections", proxy.connections());
}

#[tokio::test]
async fn a_store_has_sixteen_connections_however_many_calls_it_abandons() {
    let (proxy, url) = detour(POSTGRES).await;
    let pool = ConnectionManager::<PgConnection>::new(url).into_pool();
    let mut lent = Vec::new();
    for _ in 0..16 {
        lent.push(pool.connect().await.unwrap());
    }
    proxy.interrupt(Outage::Silent);
    for mut connection in lent {
        assert!(timeout(Duration::from_millis(5), connection.script("SELECT 1")).await.is_err());
    }
    proxy.resume();
    assert!(timeout(Duration::from_secs(1), ping(&*pool)).await.is_err());
    assert_eq!(proxy.connections(), 16);
    // The stuck threads lose their places in the end.
    timeout(Duration::from_secs(120), ping(&*pool)).await.expect("the pool is starved").unwrap();
}

#[tokio::test]
async fn neither_store_nor_writer_leaves_a_named_prepared_statement() {
    use diesel::Connection;
    use outbox_store_diesel::prelude::*;

    const NAMED: &str = "SELECT name FROM pg_prepared_statements";
    Database::run(variant::postgres(), async |db| {
        outbox_core::Store::check(&db.store).await.unwrap();
        assert!(db.sql(NAMED).await.unwrap().is_empty());

        let conn = &mut PgConnection::establish(&server(POSTGRES)).unwrap();
        let event = crate::enqueueing::message("a");
        db.outbox.transaction(conn, |tx| anyhow::Ok(tx.enqueue(event)?)).unwrap();
        assert_eq!(diesel::RunQueryDsl::execute(diesel::sql_query(NAMED), conn), Ok(0));
    })
    .await;
}
