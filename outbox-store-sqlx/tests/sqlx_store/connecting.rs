use outbox_core::{Store, StoreError};
use outbox_store_sqlx::{AnyPool, Outbox};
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
