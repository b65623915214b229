//! Real handshakes with each kind of server, which must show a certificate of the right authority.

use crate::support::{Database, Engine, Invocation, Kind, Topic, event, pem, server};

async fn only_the_right_authority_works(database: &Database, relay: impl Fn(&str) -> Invocation) {
    database.enqueue([event("1", 0)]).await;
    let line = relay(&pem("wrong-ca.pem")).args(["--drain"]).fails().await;
    assert!(line.contains("certificate"), "{line}");
    assert_eq!(database.count("pending").await, 1);
    relay(&pem("ca.pem")).args(["--drain"]).succeeds().await;
    assert_eq!(database.count("published").await, 1);
}

/// `certuser` can log in only with its client certificate.
async fn check_database(engine: Engine, [mode, authority, certificate, key]: [&str; 4]) {
    let database = Database::migrated(engine).await;
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username("certuser").and(url.set_password(None)).unwrap();
    let client = format!("{certificate}={}&{key}={}", pem("client.pem"), pem("client.key"));
    only_the_right_authority_works(&database, |ca| {
        let url = format!("{url}?{mode}&{authority}={ca}&{client}");
        database.command(&["relay", "--broker", "stdout:", "--database", &url])
    })
    .await;
}

#[tokio::test]
async fn postgres_is_used_only_with_a_trusted_certificate() {
    check_database(Engine::Postgres, ["sslmode=verify-full", "sslrootcert", "sslcert", "sslkey"])
        .await;
}

#[tokio::test]
async fn mysql_is_used_only_with_a_trusted_certificate() {
    check_database(Engine::MySql, ["ssl-mode=verify_identity", "ssl-ca", "ssl-cert", "ssl-key"])
        .await;
}

async fn check_broker(
    mut topic: Topic,
    variable: &str,
    [authority, certificate, key]: [&str; 3],
    more: &str,
) {
    let database = Database::migrated(Engine::Sqlite).await;
    topic.url = server(variable);
    let client = format!("{certificate}={}\n{key}={}", pem("client.pem"), pem("client.key"));
    only_the_right_authority_works(&database, |ca| {
        topic
            .relay(&database)
            .env("OUTBOX_BROKER_OPTION", &format!("{authority}={ca}\n{client}\n{more}"))
    })
    .await;
}

#[tokio::test]
async fn kafka_is_used_only_with_a_trusted_certificate() {
    let options = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"];
    check_broker(
        Topic::missing(Kind::Kafka),
        "TEST_KAFKA_TLS_URL",
        options,
        "security.protocol=SSL",
    )
    .await;
}

#[tokio::test]
async fn rabbitmq_is_used_only_with_a_trusted_certificate() {
    check_broker(
        Topic::open(Kind::Amqp).await,
        "TEST_AMQP_TLS_URL",
        ["cacertfile", "certfile", "keyfile"],
        "",
    )
    .await;
}

#[tokio::test]
async fn nats_is_used_only_with_a_trusted_certificate() {
    let options = ["tls_ca_file", "tls_cert_file", "tls_key_file"];
    check_broker(Topic::missing(Kind::Nats), "TEST_NATS_TLS_URL", options, "").await;
}
