use outbox_testkit::Outage;
use url::Url;

use super::{Account, SECRET, SecretFile};
use crate::monitoring::web::Served;
use crate::support::{
    Database, Engine, Invocation, Kind, Topic, behind_proxy, event, eventually, pem,
};

fn relay(database: &Database, flags: &[&str]) -> Invocation {
    database.command(&["relay", "--broker", "stdout:", "--log-level", "trace"]).args(flags)
}

async fn is_locked_out(relay: &Served, server: &str) {
    relay.shows("/metrics", &format!("outbox_locked_out{{server=\"{server}\"}} 1")).await;
    assert_eq!(relay.get("/readyz").await.status(), 503);
    assert_eq!(relay.get("/healthz").await.status(), 200);
}

/// Requires that the outbox's `number`-th event is delivered.
async fn delivers(database: &Database, number: usize) {
    database.enqueue([event("a", number as i64)]).await;
    database.reaches(number, "published").await;
}

async fn stops_having_shown_no_secret(relay: Served) {
    let log = relay.process.stop("TERM").await.exited(0).stderr;
    assert!(!log.contains(SECRET), "{log}");
}

#[tokio::test]
async fn a_relay_that_is_locked_out_says_so_and_takes_a_new_password_file() {
    let check = async |engine| {
        let database = Database::migrated(engine).await;
        let account = Account::create(&database, SECRET).await;
        let file = SecretFile::new(format!("{SECRET}\n"));
        let url = account.url();
        let flags = ["--database", url.as_str(), "--database-password-file", &file.path()];
        let relay = Served::start(relay(&database, &flags)).await;
        delivers(&database, 1).await;

        let new = format!("{SECRET} @/%41#");
        account.change_password(&new).await;
        is_locked_out(&relay, "database").await;
        file.write(format!("\u{feff}{new}\r\n"));
        delivers(&database, 2).await;
        assert_eq!(relay.shows("/readyz", "ok\n").await, 200);
        relay.shows("/metrics", r#"outbox_locked_out{server="database"} 0"#).await;
        stops_having_shown_no_secret(relay).await;
        account.remove().await;
    };
    tokio::join!(check(Engine::Postgres), check(Engine::MySql));
}

#[tokio::test]
async fn the_store_and_log_capture_follow_a_url_file_but_not_to_another_database() {
    let database = Database::migrated(Engine::Postgres).await;
    let publication = format!("PUBLICATION {}_outbox_capture", database.schema);
    database.sql(&format!("CREATE {publication} FOR TABLE @outbox")).await;
    let (old, new) =
        (Account::create(&database, SECRET).await, Account::create(&database, SECRET).await);
    let line = |url: Url| format!("{url}?password={SECRET}\n");
    let names = async |account: &Account<'_>| {
        let query = format!(
            "SELECT DISTINCT application_name FROM pg_stat_activity WHERE usename = '{}' ORDER BY 1",
            account.name
        );
        Vec::from_iter(database.sql(&query).await.iter().filter_map(|row| row.text(0)))
    };
    let both = ["outbox_capture", "outbox_relay"];
    let file = SecretFile::new(line(old.url()));
    let relay = relay(&database, &["--database-file", &file.path(), "--capture", "log"]);
    let relay = Served::start(relay).await;
    eventually("both use the old account", async || names(&old).await == both).await;

    file.write(line(old.url().join("template1").unwrap()));
    old.end_sessions().await;
    relay.process.logs("now names another database").await;
    is_locked_out(&relay, "database").await;

    file.write(line(new.url()));
    eventually("both use the new account", async || names(&new).await == both).await;
    delivers(&database, 1).await;
    stops_having_shown_no_secret(relay).await;
    database.sql(&format!("DROP {publication}")).await;
    tokio::join!(old.remove(), new.remove());
}

#[tokio::test]
async fn a_pool_whose_url_has_moved_closes_its_connections_to_the_old_server() {
    use outbox_sql::driver::IntoPool;

    let database = Database::empty(Engine::Postgres).await;
    let (_proxy, moved) = behind_proxy(&database.url).await;
    let file = SecretFile::new(format!("{}?application_name=old", database.url));
    let path = file.path();
    let read = outbox_core::Secret::new(move || std::future::ready(std::fs::read_to_string(&path)));
    let url = database.url.parse::<outbox_url::DatabaseUrl>().unwrap().renewed_from(read);
    let pool = outbox_store_sqlx::AnyPool::from_url(url).unwrap().into_pool();

    let old = pool.connect().await.unwrap();
    file.write(format!("{moved}?application_name=new"));
    pool.connect().await.unwrap().recycle();
    old.recycle();
    for mut connection in [pool.connect().await.unwrap(), pool.connect().await.unwrap()] {
        let shown = connection.batch(&["SHOW application_name".into()]).await.unwrap();
        assert_eq!(shown[0][0].text(0).unwrap(), "new");
    }
}

#[tokio::test]
async fn a_replaced_client_certificate_is_used_for_the_next_connection() {
    let check = async |engine, [authority, certificate, key]: [&str; 3]| {
        let database = Database::migrated(engine).await;
        let read = |name| std::fs::read(pem(name)).unwrap();
        let files = [read("client.pem"), read("client.key")].map(SecretFile::new);
        let (proxy, url) = behind_proxy(&database.url).await;
        let mut url = Url::parse(&url).unwrap();
        url.set_username("certuser").and(url.set_password(None)).unwrap();
        let [own, own_key] = files.each_ref().map(SecretFile::path);
        let url =
            format!("{url}?{authority}={}&{certificate}={own}&{key}={own_key}", pem("ca.pem"));
        let relay = Served::start(relay(&database, &["--database", &url])).await;
        delivers(&database, 1).await;

        files[0].write(read("wrong-ca.pem"));
        files[1].write(read("wrong-ca.key"));
        proxy.interrupt(Outage::Cut);
        relay.shows("/readyz", "its database").await;
        proxy.resume();
        is_locked_out(&relay, "database").await;
        files[0].write(read("client.pem"));
        files[1].write(read("client.key"));
        delivers(&database, 2).await;
    };
    tokio::join!(
        check(Engine::Postgres, ["sslrootcert", "sslcert", "sslkey"]),
        check(Engine::MySql, ["ssl-ca", "ssl-cert", "ssl-key"])
    );
}

#[tokio::test]
async fn a_brokers_url_file_is_read_again_once_its_url_stops_working() {
    let database = Database::migrated(Engine::Sqlite).await;
    let topic = Topic::open(Kind::Amqp).await;
    let (proxy, url) = behind_proxy(&topic.url).await;
    let file = SecretFile::new(url);
    let relay = database.command(&["relay", "--broker-file", &file.path()]);
    let relay = relay.args(["--destination", &topic.destination()]);
    let relay =
        Served::start(relay.args([format!("--broker-option=exchange={}", topic.name)])).await;

    let mut wrong = Url::parse(&topic.url).unwrap();
    wrong.set_password(Some(SECRET)).unwrap();
    file.write(wrong.as_str());
    delivers(&database, 1).await;
    proxy.interrupt(Outage::Cut);
    is_locked_out(&relay, "broker").await;
    file.write(format!("{}\n", topic.url));
    delivers(&database, 2).await;
    topic.receives(2).await;
    stops_having_shown_no_secret(relay).await;
}
