use crate::support::{Database, Engine, event, outbox, pem};

#[tokio::test]
async fn log_capture_says_what_is_missing_and_then_delivers() {
    let relay = ["relay", "--broker", "stdout:", "--capture", "log"];
    let refusal = async |database: &Database| database.command(&relay).run().await.exited(1).stderr;
    assert!(refusal(&Database::migrated(Engine::Sqlite).await).await.contains("only Postgres"));
    assert!(
        refusal(&Database::migrated(Engine::PgBouncer).await)
            .await
            .contains("not through a pooler")
    );

    let database = Database::migrated(Engine::Postgres).await;
    database.sql(refusal(&database).await.split('`').nth(1).unwrap()).await;
    let running = database.command(&relay).start();
    running.logs("following the write-ahead log").await;
    database.enqueue([event("1", 0)]).await;
    database.reaches(1, "published").await;
    assert_eq!(running.stop("TERM").await.exited(0).stdout.lines().count(), 1);
    database.sql(&format!("DROP PUBLICATION {}_outbox_capture", database.schema)).await;
}

#[tokio::test]
async fn log_capture_reads_the_url_as_the_store_does() {
    let database = Database::migrated(Engine::Postgres).await;
    let publication = format!("PUBLICATION {}_outbox_capture", database.schema);
    database.sql(&format!("CREATE {publication} FOR TABLE @outbox")).await;
    let mismatched = format!("host=other.invalid&hostaddr=127.0.0.1&sslRootCert={}", pem("ca.pem"));
    for query in ["sslrootcert=system", &mismatched] {
        let url = format!("{}?schema={}&{query}", database.url, database.schema);
        let relay =
            outbox(&["relay", "--broker", "stdout:", "--capture", "log", "--database", &url]);
        let running = relay.env("SSL_CERT_FILE", &pem("ca.pem")).start();
        running.logs("following the write-ahead log").await;
        running.stop("TERM").await.exited(0);
    }
    database.sql(&format!("DROP {publication}")).await;
}
