use outbox_capture_postgres::Capture;
use outbox_core::StoreError;

use crate::server::{Ear, Server, until};

async fn refusal(url: &str) -> String {
    match Capture::start(url, "outbox", Ear::default()).await {
        Err(StoreError::Misconfigured(why)) => why,
        other => panic!("not refused: {other:?}"),
    }
}

#[tokio::test]
async fn running_what_each_refusal_says_makes_capture_work() {
    let server = Server::start().await;
    server.run("CREATE ROLE relay LOGIN PASSWORD 'p@ss/word'").await;
    let mut url = server.url.clone();
    url.set_username("relay").unwrap();
    url.set_password(Some("p@ss/word")).unwrap();
    for expected in ["ALTER ROLE", "CREATE PUBLICATION"] {
        let why = refusal(url.as_str()).await;
        let command = why.split('`').nth(1).unwrap();
        assert!(command.starts_with(expected), "{why}");
        server.run(command).await;
    }
    // Too many connections is no reason to refuse: it passes.
    server.run("ALTER ROLE relay CONNECTION LIMIT 0").await;
    drop(Capture::start(url.as_str(), "outbox", Ear::default()).await.unwrap());
    server.run("ALTER ROLE relay CONNECTION LIMIT -1").await;

    let (ear, _capture) = Ear::listening_at(&url).await;
    server.run("CREATE TABLE other (n int); INSERT INTO other VALUES (1)").await;
    server
        .run("BEGIN; INSERT INTO outbox (aggregate_id, event_type) VALUES ('1', 'no'); ROLLBACK")
        .await;
    server.run("INSERT INTO outbox (aggregate_id, event_type) VALUES ('1', 'a'), ('1', 'b')").await;
    until("the commit is heard", async || ear.commits() > 0).await;
    assert_eq!(ear.commits(), 1);

    url.set_password(Some("hunter2")).unwrap();
    let why = refusal(url.as_str()).await;
    assert!(why.contains("password authentication failed") && !why.contains("hunter2"), "{why}");
    assert!(refusal("mysql://u:p@127.0.0.1/db").await.contains("only Postgres"));
}

#[tokio::test]
async fn it_streams_over_tls_with_a_client_certificate_and_refuses_a_wrong_authority() {
    let server = Server::publishing().await;
    let data: String =
        sqlx::query_scalar("SHOW data_directory").fetch_one(&server.pool).await.unwrap();
    let url = |ca: &str| {
        format!(
            "postgresql://certuser@127.0.0.1:{}/postgres?sslmode=verify-full&sslrootcert={tls}/{ca}\
             &sslcert={tls}/client.pem&sslkey={tls}/client.key",
            server.url.port().unwrap(),
            tls = format_args!("{data}/../../tls"),
        )
    };
    assert!(Ear::listening_at(&url("ca.pem")).await.0.commits() == 0);
    for mode in ["verify-full", "require"] {
        let why = refusal(&url("wrong-ca.pem").replace("verify-full", mode)).await;
        assert!(why.contains("certificate"), "{why}");
    }

    // A self-signed certificate is its own authority.
    for suffix in ["pem", "key"] {
        let own = std::fs::read(format!("{data}/../../tls/wrong-ca.{suffix}")).unwrap();
        std::fs::write(format!("{data}/../server.{suffix}"), own).unwrap();
    }
    server.run("SELECT pg_reload_conf()").await;
    let url = |ca| url(ca).replace("verify-full", "require");
    let starts = async |ca| Capture::start(&url(ca), "outbox", Ear::default()).await.is_ok();
    until("the server has the new certificate", async || !starts("ca.pem").await).await;
    assert!(Ear::listening_at(&url("wrong-ca.pem")).await.0.following());
}

#[tokio::test]
async fn it_never_vouches_for_a_commit_as_a_synchronous_standby() {
    let server = Server::publishing().await;
    let (ear, _capture) = Ear::listening_at(&server.url).await;
    server.set("synchronous_standby_names", "*").await;
    let pool = server.pool.clone();
    let insert = "INSERT INTO outbox (aggregate_id, event_type) VALUES ('1', 'a')";
    let commit = tokio::spawn(async move { sqlx::raw_sql(insert).execute(&pool).await });

    until("the stream ends", async || !ear.following() && server.slots().await == 0).await;
    assert!(refusal(server.url.as_str()).await.contains("synchronous_standby_names"));
    assert!(!commit.is_finished(), "there is no standby, so the commit must still wait for one");

    server.set("synchronous_standby_names", "").await;
    commit.await.unwrap().unwrap();
    until("the stream is back", async || ear.following()).await;
}
