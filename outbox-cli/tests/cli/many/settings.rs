use outbox_testkit::Outage;

use super::{Tenants, name_of};
use crate::monitoring::reads;
use crate::monitoring::web::Served;
use crate::support::{Database, Engine, Kind, Topic, behind_proxy, event, outbox};

const MANUAL: &str = include_str!("../../../../docs/many-outboxes.md");

#[tokio::test]
async fn listed_databases_have_their_own_brokers_and_a_silent_one_holds_up_no_other() {
    let tenants = Tenants::on(Engine::Postgres);
    let shop = tenants.add("a").await;
    let (billing, till) =
        (Database::migrated(Engine::MySql).await, Database::migrated(Engine::Sqlite).await);
    let topic = Topic::open(Kind::Nats).await;
    let (proxy, billing_url) = behind_proxy(&billing.url).await;
    let file = format!(
        "broker = 'stdout:'\ndestination = 'all.{{schema}}'\n\
         [databases.billing]\ndatabase = '{billing_url}'\ntable = '{}'\n\
         [databases.shop]\ndatabase = '{}'\ntable = ['{}']\n\
         broker = '{}'\ndestination = '{}'\nprovision = true\n\
         [databases.till]\ndatabase = '{}'\ntable = '{}'\ndestination = 'till'\n",
        billing.outbox,
        shop.url,
        tenants.pattern(),
        topic.url,
        topic.destination().replace("order", "{aggregate_type}"),
        till.url,
        till.outbox
    );
    let command = |arguments: &[&str]| outbox(arguments).file("outbox.toml", &file);
    for (database, order) in [(&billing, "billed"), (&shop, "sold"), (&till, "rung")] {
        database.enqueue([event(order, 1)]).await;
    }

    proxy.interrupt(Outage::Silent);
    // A listed database's own key wins over a variable, which is for them all.
    let relay = Served::start(command(&["relay"]).env("OUTBOX_BROKER", "stdout:")).await;
    topic.receives(1).await;
    till.reaches(1, "published").await;
    reads(&relay, "outbox_database_up{database=\"billing\"}", 0.0).await;
    reads(&relay, "outbox_backlog_up{database=\"billing\"}", 0.0).await;
    let published =
        format!("outbox_published_total{{database=\"shop\",outbox=\"{}\"}}", name_of(&shop));
    reads(&relay, &published, 1.0).await;
    assert_eq!(relay.get("/healthz").await.status(), 200);
    assert_eq!(relay.get("/readyz").await.status(), 503);

    proxy.resume();
    billing.reaches(1, "published").await;
    let printed = relay.process.stop("TERM").await.exited(0).stdout;
    assert!(printed.contains(&format!("all.{}", billing.schema)) && !printed.contains("sold"));
    assert_eq!(topic.ids(), ["sold-1"]);

    let status = command(&["status"]).succeeds().await;
    assert!(status.contains(&format!("shop/{}", name_of(&shop))) && status.contains("till/"));
    assert!(command(&["pause"]).fails().await.contains("--only NAME"));
    command(&["pause", "--only", "till"]).succeeds().await;
    assert!(till.store().settings().await.unwrap().paused);
}

#[tokio::test]
async fn a_flag_replaces_the_files_tables_and_sqlite_takes_several_but_no_star() {
    let database = Database::migrated(Engine::Sqlite).await;
    let command = |arguments: &[&str]| {
        let file = format!("table = ['{}', 'second']", database.outbox);
        outbox(arguments).env("OUTBOX_DATABASE", &database.url).file("outbox.toml", file)
    };
    assert!(command(&["migrate"]).succeeds().await.contains("Created the outbox second"));
    database.sql("INSERT INTO second (aggregate_id, event_type) VALUES ('a', 'paid')").await;
    database.enqueue([event("a", 1)]).await;
    let drain = ["relay", "--broker", "stdout:", "--drain"];
    assert_eq!(command(&drain).succeeds().await.lines().count(), 2);
    assert!(command(&["status", "--table", "second"]).succeeds().await.starts_with("pending"));
    assert!(
        command(&drain)
            .args(["--table", "a*.outbox"])
            .fails()
            .await
            .contains("SQLite has no schemas")
    );

    // One outbox has a schema too, but only if its name does.
    database.enqueue([event("a", 2)]).await;
    let by_schema =
        |table: &str| command(&drain).args(["--destination", "{schema}", "--table", table]);
    let printed = by_schema(&name_of(&database)).succeeds().await;
    assert!(printed.contains(&format!("\"{}\"", database.schema)), "{printed}");
    assert!(by_schema("second").fails().await.contains("name the table as SCHEMA.NAME"));
}

#[tokio::test]
async fn each_mistake_is_named_with_its_way_out() {
    const ONE: &str = "[databases.shop]\ndatabase = 'postgres://me:hunter2@localhost:1/shop'\n";
    let pattern = ["--table", "tenant_*.outbox"];
    for (file, arguments, says) in [
        ("databases = 'shop'".into(), &["status"][..], "such as [databases.shop]"),
        ("[databases.'a b']".into(), &["status"], "only letters, digits"),
        ("[databases.shop]\ntable = 'a'".into(), &["status"], "needs that or `database_file`"),
        (format!("{ONE}listen = ':1'"), &["status"], "move it to the top"),
        (format!("{ONE}tabel = 'a'"), &["status"], "\"tabel\" in [databases.shop] of outbox.toml"),
        (format!("{ONE}lease = 'x'"), &["relay"], "lease in [databases.shop] of outbox.toml"),
        (format!("database = 'x'\n{ONE}"), &["status"], "also lists [databases]"),
        (ONE.into(), &["status", "--database", "x"], "also lists [databases]"),
        (format!("database_password_file = 'x'\n{ONE}"), &["status"], "apply to each database"),
        (
            format!("broker_option.password = 'hunter2'\n{ONE}broker = 'amqp://localhost:1'"),
            &["relay"],
            "broker_option in outbox.toml would apply to each broker",
        ),
        (ONE.into(), &["status", "--only", "shoe"], "they are shop"),
        (String::new(), &["status", "--only", "shop"], "none applies here"),
        (ONE.into(), &["status", "--table", "outbox_*"], "only in SCHEMA"),
        (ONE.into(), &[&["replay", "--all"], &pattern[..]].concat(), "works on one outbox"),
        (ONE.into(), &[&["relay", "--capture=log"], &pattern[..]].concat(), "leave out --capture"),
        (
            ONE.into(),
            &[&["migrate", "--print", "--dialect=mysql"], &pattern[..]].concat(),
            "for one outbox",
        ),
    ] {
        let error = outbox(arguments).file("outbox.toml", file).fails().await;
        assert!(error.contains(says) && !error.contains("hunter2"), "{arguments:?}: {error}");
    }
}

#[tokio::test]
async fn the_manuals_file_is_read_up_to_its_secrets() {
    let (_, example) = MANUAL.split_once("```toml\n").unwrap();
    let (example, _) = example.split_once("```").unwrap();
    let example = example.replace("/run/secrets/", "missing/");
    let error = outbox(&["relay"]).file("outbox.toml", example).fails().await;
    assert!(error.starts_with("error: billing: cannot read --database-file"), "{error}");
}
