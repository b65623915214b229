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

/// Runs `status` with `query` added to the URL. The system trusts only the authority in `system`.
/// `RIGHT` and `WRONG` stand for the servers' authority and an unrelated one.
fn status(database: &Database, query: &str, system: &str) -> Invocation {
    let files =
        |text: &str| text.replace("RIGHT", &pem("ca.pem")).replace("WRONG", &pem("wrong-ca.pem"));
    let url = format!("{}?{}", database.url, files(query));
    database.command(&["status", "--database", &url]).env("SSL_CERT_FILE", &files(system))
}

async fn refuses_the_certificate(invocation: Invocation) -> String {
    let line = invocation.fails().await;
    assert!(line.contains("invalid peer certificate"), "{line}");
    line
}

#[tokio::test]
async fn a_named_authority_is_the_only_one_trusted_however_it_is_spelled() {
    let postgres = [
        "sslmode=verify-ca&sslrootcert",
        "sslmode=require&sslrootcert",
        "sslMode=verify-full&sslRootCert",
        "sslrootcert",
    ];
    let mysql = [
        "ssl-mode=verify_ca&ssl-ca",
        "ssl_mode=verify_identity&ssl_ca",
        "ssl-mode=REQUIRED&ssl-ca",
        "sslaccept=strict&sslcert",
    ];
    for (engine, spellings) in [(Engine::Postgres, postgres), (Engine::MySql, mysql)] {
        let database = Database::migrated(engine).await;
        for spelling in spellings {
            status(&database, &format!("{spelling}=RIGHT"), "WRONG").succeeds().await;
            refuses_the_certificate(status(&database, &format!("{spelling}=WRONG"), "RIGHT")).await;
        }
    }
}

#[tokio::test]
async fn each_way_of_asking_for_a_verified_server_gets_one() {
    let postgres = [
        "sslMode=verify-full",
        "sslrootcert=system",
        "sslmode=require&channel_binding=require",
        "sslmode=verify-ca",
    ];
    let mysql = [
        "sslaccept=strict",
        "tls=true",
        r#"ssl={"rejectUnauthorized":true}"#,
        "useSSL=true&verifyServerCertificate=true",
    ];
    for (engine, queries) in [(Engine::Postgres, postgres), (Engine::MySql, mysql)] {
        let database = Database::migrated(engine).await;
        for query in queries {
            status(&database, query, "RIGHT").succeeds().await;
            let line = refuses_the_certificate(status(&database, query, "WRONG")).await;
            assert_eq!(
                line.contains("channel_binding"),
                query.contains("channel_binding"),
                "{line}"
            );
        }
    }
}

#[tokio::test]
async fn only_verify_full_checks_the_name() {
    let database = Database::migrated(Engine::Postgres).await;
    let query = "host=other.invalid&hostaddr=127.0.0.1&sslrootcert=RIGHT&sslmode";
    status(&database, &format!("{query}=verify-ca"), "WRONG").succeeds().await;
    refuses_the_certificate(status(&database, &format!("{query}=verify-full"), "WRONG")).await;
}

#[tokio::test]
async fn libpqs_variables_and_default_authority_count_as_the_url_does() {
    let database = Database::migrated(Engine::Postgres).await;
    let required = || status(&database, "", "RIGHT").env("PGSSLMODE", "require");
    refuses_the_certificate(required().env("PGSSLROOTCERT", &pem("wrong-ca.pem"))).await;
    status(&database, "", "RIGHT").env("PGSSLROOTCERT", "system").succeeds().await;
    refuses_the_certificate(status(&database, "", "WRONG").env("PGCHANNELBINDING", "require"))
        .await;
    assert!(required().env("PGSSLMODE", "verifyfull").fails().await.contains("PGSSLMODE"));
    assert!(required().env("PGSSLCRL", "revoked.pem").fails().await.contains("PGSSLCRL"));

    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".postgresql")).unwrap();
    std::fs::copy(pem("wrong-ca.pem"), home.path().join(".postgresql/root.crt")).unwrap();
    refuses_the_certificate(required().env("HOME", home.path().to_str().unwrap())).await;
}

#[tokio::test]
async fn the_doctor_reports_an_unverified_link() {
    for (engine, verified) in [
        (Engine::Postgres, "sslmode=verify-full&sslrootcert"),
        (Engine::MySql, "ssl-mode=verify_identity&ssl-ca"),
    ] {
        let database = Database::migrated(engine).await;
        let verified = format!("{verified}={}", pem("ca.pem"));
        for (query, severity) in
            [("", "warning"), ("sslmode=require", "warning"), (&verified, "ok")]
        {
            let url = format!("{}?{query}", database.url);
            let report = database.command(&["doctor", "--database", &url]).run().await.stdout;
            let line = report.lines().find(|line| line.contains("database link")).expect(&report);
            assert!(line.starts_with(severity), "{line}");
            assert_eq!(line.contains("unverified"), severity == "warning", "{line}");
        }
    }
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
