//! A database URL means what it means to the client that it was written for.

use std::os::unix::fs::PermissionsExt;

use outbox_core::{Message, Payload};
use tokio::net::{TcpStream, UnixListener};
use url::Url;

use crate::support::{Database, Engine, Invocation, event, outbox, server};

const DRAIN: [&str; 4] = ["relay", "--broker", "stdout:", "--drain"];

fn drain(database: &Database, url: &str) -> Invocation {
    database.command(&DRAIN).env("OUTBOX_DATABASE", url)
}

#[tokio::test]
async fn a_mysql_urls_charset_does_not_alter_a_payload() {
    let database = Database::migrated(Engine::MySql).await;
    for query in ["charset=utf8", "charset=latin1&collation=latin1_bin"] {
        let payload = Payload::Json(r#""😀""#.into());
        database.enqueue([Message::new("order", "é😀", "order.changed", payload)]).await;
        let sent = drain(&database, &format!("{}?{query}", database.url)).succeeds().await;
        assert!(sent.contains(r#""😀""#) && sent.contains("é😀"), "{sent}");
    }
}

#[tokio::test]
async fn the_urls_schema_is_where_the_tables_are() {
    let database = Database::empty(Engine::Postgres).await;
    let (schema, pooler) = (&database.schema, server("TEST_PGBOUNCER_URL"));
    let prisma = format!("{}?schema={schema}", database.url);
    outbox(&["migrate", "--for", "both", "--database", &prisma]).succeeds().await;
    database.sql(&format!("SELECT * FROM {schema}.inbox")).await;
    outbox(&["inbox", "list", "--database", &prisma]).succeeds().await;

    for (version, url) in (0..).zip([
        prisma,
        format!("{pooler}?schema={schema}&pgbouncer=true&connection_limit=1"),
        format!("jdbc:{}?currentSchema={schema}", database.url),
        format!("{}?search_path={schema},public", database.url),
        format!("{}?options=-c+search_path%3D{schema}", database.url),
    ]) {
        database.enqueue([event("1", version)]).await;
        let sent = outbox(&DRAIN).args(["--database", &url]).succeeds().await;
        assert!(sent.contains(&format!("1-{version}")), "{version}: {sent}");
    }
}

#[tokio::test]
async fn a_schema_that_a_pooler_cannot_pass_on_is_refused_with_the_way_out() {
    let database = Database::migrated(Engine::PgBouncer).await;
    let url = |schema: &str| format!("{}?schema={schema}", database.url);
    database.command(&["status", "--database", &url("public")]).succeeds().await;
    let line = outbox(&["inbox", "list", "--database", &url(&database.schema)]).fails().await;
    assert!(line.contains("SCHEMA.NAME"), "{line}");
}

#[tokio::test]
async fn a_socket_directory_can_stand_for_the_host() {
    let database = Database::migrated(Engine::Postgres).await;
    let (url, directory) = (Url::parse(&database.url).unwrap(), tempfile::tempdir().unwrap());
    let listener = UnixListener::bind(directory.path().join(".s.PGSQL.5432")).unwrap();
    let port = url.port().unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let login = format!("postgresql://postgres:{}", url.password().unwrap());
    let directory = directory.path().to_str().unwrap();
    for (version, url) in (0..).zip([
        format!("{login}@/postgres?host={directory}"),
        format!("{login}@{}/postgres?sslmode=require", directory.replace('/', "%2F")),
    ]) {
        database.enqueue([event("1", version)]).await;
        assert_eq!(drain(&database, &url).succeeds().await.lines().count(), 1);
    }
    let line = drain(&database, &format!("{login}@:1/postgres?host={directory}")).fails().await;
    assert!(line.contains("no socket") && line.contains("running"), "{line}");
}

#[tokio::test]
async fn libpqs_variables_and_password_file_fill_in_what_the_url_leaves_out() {
    let database = Database::migrated(Engine::Postgres).await;
    let url = Url::parse(&database.url).unwrap();
    let (port, password) = (url.port().unwrap().to_string(), url.password().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines = format!("# note\n*:1:*:*:wrong\r\n127.0.0.1:{port}:*:post\\gres:{password}\r\n");
    std::fs::write(&file, lines).unwrap();
    let bare = || {
        let located =
            drain(&database, "postgres://").env("PGHOST", "127.0.0.1").env("PGPORT", &port);
        located.env("PGUSER", "postgres").env("PGPASSFILE", file.path().to_str().unwrap())
    };
    bare().succeeds().await;
    assert!(bare().env("PGSERVICE", "shop").fails().await.contains("PGSERVICE"));
    assert!(bare().env("PGPORT", "fifty").fails().await.contains("port"));

    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
    assert!(bare().fails().await.contains("password"));
    bare().env("PGPASSWORD", password).succeeds().await;
}
