//! Each mistake gets one line that names it, and no password.

use futures_util::future::join_all;
use outbox_sql::driver::IntoPool;
use outbox_testkit::Outage;
use url::Url;

use crate::support::{DATABASES, Database, Engine, Invocation, Kind, behind_proxy, outbox, server};

const SECRET: &str = "hunter2";

async fn refused(invocation: Invocation, cause: &str) {
    let line = invocation.fails().await;
    assert!(line.contains(cause) && !line.contains(SECRET), "expected {cause:?} in: {line}");
}

fn relay_from(database: &str) -> Invocation {
    outbox(&["relay", "--broker", "stdout:", "--database", database])
}

fn with_wrong_password(url: &str) -> String {
    let mut url = Url::parse(url).unwrap();
    url.set_password(Some(SECRET)).unwrap();
    url.into()
}

#[tokio::test]
async fn a_bad_database_url_is_explained() {
    for (url, cause) in [
        ("localhost", "no scheme"),
        ("app:hunter2@localhost/shop", "scheme"),
        ("oracle://app:hunter2@localhost/shop", "scheme"),
        ("postgres://app:hunter2/x@localhost/shop", "%2F"),
        ("mysql://app:hunter2@localhost:port/shop", "port"),
        ("sqlite://shop.db?immutable=1", "immutable"),
        ("sqlite::memory:", "names no file"),
        ("sqlite://typo.db", "`outbox migrate` creates one"),
    ] {
        refused(relay_from(url), cause).await;
    }
    refused(outbox(&["migrate", "--database", "sqlite://no/such/shop.db"]), "directory").await;
    refused(outbox(&["migrate"]), "pass --database").await;
    refused(outbox(&["migrate", "--database-file", "url"]).file("url", "\n"), "is empty").await;
}

#[tokio::test]
async fn a_parameter_that_cannot_be_honoured_is_named_without_its_value() {
    for (variable, rest, cause) in [
        ("TEST_POSTGRES_URL", "?pasword=hunter2", "pasword is not supported"),
        ("TEST_MYSQL_URL", "?ssl-crl=hunter2", "ssl-crl is not supported"),
        ("TEST_POSTGRES_URL", "?sslmode=hunter2", "value of sslmode"),
        ("TEST_POSTGRES_URL", "?sslrootcert=hunter2", "sslrootcert or ssl-ca names"),
        ("TEST_POSTGRES_URL", "\nhunter2", "single line"),
    ] {
        refused(relay_from(&(server(variable) + rest)), cause).await;
    }
}

#[tokio::test]
async fn a_wrong_database_password_is_explained() {
    for variable in ["TEST_POSTGRES_URL", "TEST_PGBOUNCER_URL", "TEST_MYSQL_URL"] {
        let url = with_wrong_password(&server(variable));
        refused(relay_from(&url), "check the URL's user, password").await;
        refused(outbox(&["migrate", "--database", &url]), "check the URL's user, password").await;
    }
}

#[tokio::test]
async fn an_unreachable_database_is_explained() {
    let cases = ["TEST_POSTGRES_URL", "TEST_MYSQL_URL"]
        .map(|name| [Outage::Cut, Outage::Silent].map(|o| (name, o)));
    join_all(cases.as_flattened().iter().map(async |(variable, outage)| {
        let (proxy, url) = behind_proxy(&with_wrong_password(&server(variable))).await;
        proxy.interrupt(*outage);
        refused(relay_from(&url), "check that it is running").await;
    }))
    .await;
}

#[tokio::test]
async fn a_connection_limit_and_a_locked_file_are_reported_in_the_servers_words() {
    let database = Database::migrated(Engine::Postgres).await;
    let (role, mut url) = (&database.schema, Url::parse(&database.url).unwrap());
    database.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{SECRET}' CONNECTION LIMIT 0")).await;
    url.set_username(role).and(url.set_password(Some(SECRET))).unwrap();
    let full = relay_from(url.as_str()).fails().await;
    database.sql(&format!("DROP ROLE {role}")).await;
    assert!(full.contains("too many connections for role") && !full.contains("running"), "{full}");

    let database = Database::migrated(Engine::Sqlite).await;
    let mut holder = database.pool.clone().into_pool().connect().await.unwrap();
    holder.script("BEGIN EXCLUSIVE").await.unwrap();
    let locked = database.command(&["pause"]).fails().await;
    assert!(locked.contains("locked; another session") && !locked.contains("running"), "{locked}");
}

#[tokio::test]
async fn a_missing_or_newer_schema_is_explained() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        let relay = || database.command(&["relay", "--broker", "stdout:"]);
        refused(
            relay().args(["--table", &format!("{}.other", database.schema)]),
            "run `outbox migrate`",
        )
        .await;
        database.sql("INSERT INTO @outbox_migrations (version, breaking) VALUES (999, 1)").await;
        for command in [relay(), database.command(&["migrate"]), database.command(&["configure"])] {
            refused(command, "version 999").await;
        }
    }
}

#[tokio::test]
async fn a_bad_broker_url_option_or_password_is_explained() {
    let database = Database::migrated(Engine::Sqlite).await;
    let relay = |url: &str| database.command(&["relay", "--broker", url]);
    let kafka = || relay(&Kind::Kafka.url());
    refused(relay("app:hunter2@localhost"), "must start with kafka://").await;
    refused(relay("amqp://app:hunter2@localhost:port"), "URL").await;
    refused(relay("nats://app:hunter2@localhost:port"), "URL").await;
    refused(relay("kafka://app:hunter2@localhost"), "URL").await;
    refused(relay(&with_wrong_password(&Kind::Amqp.url())), "password").await;
    refused(kafka().args(["--broker-option", "acks=1"]), "acks").await;
    refused(kafka().args(["--broker-option", "sasl.pasword=hunter2"]), "sasl.pasword").await;
    refused(kafka().args(["--broker-option-file", "sasl.password=missing"]), "missing").await;
    refused(kafka().args(["--destination", "shop.{order}"]), "unknown placeholder").await;
}

#[tokio::test]
async fn a_misplaced_secret_is_not_echoed() {
    let url = "postgres://app:hunter2@localhost/shop";
    refused(outbox(&[url]), "unrecognized subcommand").await;
    refused(outbox(&["migrate", url]), "unexpected argument").await;
    refused(outbox(&["migrate", &format!("--databse={url}")]), "--database").await;
    refused(outbox(&["migrate", &format!("--database {url}")]), "unexpected argument").await;
    refused(outbox(&["migrate", "--print", "--dialect", url]), "use postgres, mysql").await;
    refused(outbox(&["migrate", "--database-file", url]), "--database-file").await;
    refused(outbox(&["relay", "--broker-option", "password:hunter2"]), "KEY=VALUE").await;
    refused(outbox(&["relay"]).env("OUTBOX_BROKER_OPTION", SECRET), "OUTBOX_BROKER_OPTION").await;
    for (text, cause) in [
        (format!("\ndatabase = {url}"), "outbox.toml, line 2"),
        (format!("database = \"{url}"), "line 1"),
        (format!("database =\u{a0}\"{url}\""), "non-breaking space"),
        (format!("databse = \"{url}\""), "\"databse\" in outbox.toml is not a setting"),
        (format!("database = [\"{url}\"]"), "single value"),
        (format!("window = \"{url}\""), "window in outbox.toml"),
    ] {
        refused(outbox(&["relay"]).file("outbox.toml", text), cause).await;
    }
    let help = outbox(&["relay", "--help"]).env("OUTBOX_DATABASE", url);
    let help = help.file("outbox.toml", format!("broker = \"{url}\"")).succeeds().await;
    assert!(help.contains("OUTBOX_DATABASE") && !help.contains(SECRET), "{help}");
}
