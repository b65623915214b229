mod urls;

use std::time::Duration;

use outbox_core::{Store, StoreError};
use outbox_sql::driver::IntoPool;
use outbox_store_sqlx::{AnyPool, Outbox, SqlxPool};
use outbox_testkit::{Outage, Proxy};
use tokio::time::timeout;
use url::Url;

use crate::fixture::server;

/// What a relay would say at start. With no outbox there, that it is missing means it got in.
async fn verdict(url: &str) -> String {
    let store = Outbox::in_table("absent").unwrap().store(AnyPool::open(url).unwrap());
    match store.check().await {
        Err(StoreError::Misconfigured(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_client_certificate_gets_in_over_tls_and_a_wrong_authority_is_refused() {
    let tls = server("TEST_TLS_DIR");
    for (variable, mode) in
        [("TEST_POSTGRES_URL", "verify-full"), ("TEST_MYSQL_URL", "verify_identity")]
    {
        let mut url: Url = server(variable).parse().unwrap();
        url.set_username("certuser").unwrap();
        url.set_password(None).unwrap();
        let url = |ca| {
            format!(
                "{url}?ssl-mode={mode}&ssl-ca={tls}/{ca}&ssl-cert={tls}/client.pem&ssl-key={tls}/client.key"
            )
        };
        let (right, wrong) = (verdict(&url("ca.pem")).await, verdict(&url("wrong-ca.pem")).await);
        assert!(right.contains("has no outbox named absent"), "{right}");
        assert!(wrong.contains("certificate"), "{wrong}");
    }
}

#[tokio::test]
async fn a_wrong_password_is_named_but_not_shown() {
    for variable in ["TEST_POSTGRES_URL", "TEST_PGBOUNCER_URL", "TEST_MYSQL_URL"] {
        let mut url: Url = server(variable).parse().unwrap();
        url.set_password(Some("hunter2")).unwrap();
        let why = verdict(url.as_str()).await;
        assert!(
            why.contains("check the URL's user, password") && !why.contains("hunter2"),
            "{why}"
        );
    }
}

#[tokio::test]
async fn a_url_that_cannot_work_is_refused_without_showing_its_password() {
    for url in [
        "hunter2@127.0.0.1/db",
        "app:hunter2@127.0.0.1/db",
        "oracle://app:hunter2@127.0.0.1/db",
        "postgres://app:hunter2/x@127.0.0.1/db",
        "postgres://app:12/hunter2@127.0.0.1/db",
        "postgres://app:12?hunter2@127.0.0.1/db",
        "mysql://app:12#hunter2@127.0.0.1/db",
        "postgres://app:hunter2@127.0.0.1/db?sslmode=yes",
        "sqlite::memory:",
        "sqlite://",
    ] {
        let error = AnyPool::open(url).err().unwrap_or_else(|| panic!("{url}")).to_string();
        assert!(error.contains("; use ") && !error.contains("hunter2"), "{url}: {error}");
    }
}

#[tokio::test]
async fn punctuation_in_a_password_works_when_escaped_and_never_shows_the_rest_when_not() {
    let shown = |password: &str| match AnyPool::open(&format!("postgres://app:{password}@db/shop"))
        .map(|pool| pool.sqlx().clone())
    {
        Ok(SqlxPool::Postgres(pool)) => {
            let options = pool.connect_options();
            format!(
                "{} {} {:?}",
                options.get_username(),
                options.get_host(),
                options.get_database()
            )
        }
        other => other.err().unwrap().to_string(),
    };
    let marks = || "1:/?#@%&=[ é".chars();
    for (a, b, c) in
        marks().flat_map(|a| marks().flat_map(move |b| marks().map(move |c| (a, b, c))))
    {
        let start = String::from_iter([a, b, c]);
        let raw = shown(&format!("{start}hunter2"));
        assert!(!raw.contains("hunter2"), "{start:?}: {raw}");
        let escaped = String::from_iter(start.bytes().map(|byte| format!("%{byte:02X}")));
        assert_eq!(shown(&escaped), r#"app db Some("shop")"#);
    }
}

#[tokio::test]
async fn a_connection_that_goes_silent_on_its_way_back_gives_up_its_place_in_the_pool() {
    let mut url: Url = server("TEST_POSTGRES_URL").parse().unwrap();
    let proxy = Proxy::start(format!("127.0.0.1:{}", url.port().unwrap())).await.unwrap();
    url.set_port(Some(proxy.address().port())).unwrap();
    let options = sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let pool = options.connect_lazy(url.as_str()).unwrap().into_pool();
    let connection = pool.connect().await.unwrap();
    proxy.interrupt(Outage::Silent);
    connection.recycle();
    tokio::time::sleep(Duration::from_millis(100)).await;
    proxy.resume();
    pool.connect().await.unwrap().script("SELECT 1").await.unwrap();
}

#[tokio::test]
async fn verify_ca_works_on_the_callers_own_pool() {
    let authority = format!("{}/ca.pem", server("TEST_TLS_DIR"));
    let url = format!("{}?sslmode=verify-ca&sslrootcert={authority}", server("TEST_POSTGRES_URL"));
    let pool = sqlx::PgPool::connect(&url).await.unwrap();
    let encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert!(sqlx::query_scalar::<_, bool>(encrypted).fetch_one(&pool).await.unwrap());
}

#[tokio::test]
async fn a_silent_first_host_is_passed_over_even_if_no_caller_waits_that_long() {
    let url: Url = server("TEST_POSTGRES_URL").parse().unwrap();
    let address = format!("127.0.0.1:{}", url.port().unwrap());
    let silent = Proxy::start(address.clone()).await.unwrap();
    silent.interrupt(Outage::Silent);
    let both = url.as_str().replace(&address, &format!("{},{address}", silent.address()));
    let pool = AnyPool::open(&format!("{both}?connect_timeout=2")).unwrap().into_pool();
    let impatient = async {
        while !matches!(timeout(Duration::from_millis(500), pool.connect()).await, Ok(Ok(_))) {}
    };
    timeout(Duration::from_secs(90), impatient).await.expect("the second host is never reached");
}

#[tokio::test]
async fn many_callers_share_sixteen_connections() {
    let mut url: Url = server("TEST_POSTGRES_URL").parse().unwrap();
    let proxy = Proxy::start(format!("127.0.0.1:{}", url.port().unwrap())).await.unwrap();
    url.set_port(Some(proxy.address().port())).unwrap();
    let pool = AnyPool::open(&format!("{url}?connect_timeout=60")).unwrap();
    let call = async |_| {
        let mut connection = pool.clone().into_pool().connect().await.unwrap();
        connection.script("SELECT pg_sleep(0.05)").await.unwrap();
        connection.recycle();
    };
    futures_util::future::join_all((0..64).map(call)).await;
    assert!(proxy.connections() <= 16, "{} connections", proxy.connections());
}
