use outbox_testkit::Outage;

use super::web::Served;
use crate::support::{Database, Engine, Kind, Topic, behind_proxy};

#[tokio::test]
async fn a_relay_is_ready_only_with_its_broker_its_database_and_a_usable_schema() {
    let database = Database::migrated(Engine::Postgres).await;
    let (to_database, url) = behind_proxy(&database.url).await;
    let mut topic = Topic::missing(Kind::Nats);
    let to_broker;
    (to_broker, topic.url) = behind_proxy(&topic.url).await;

    to_broker.interrupt(Outage::Cut);
    let relay = Served::start(topic.relay(&database).env("OUTBOX_DATABASE", &url)).await;
    assert_eq!(relay.get("/readyz").await.status(), 503);
    assert_eq!(relay.shows("/readyz", "its broker").await, 503);
    to_broker.resume();
    assert_eq!(relay.shows("/readyz", "ok\n").await, 200);

    to_database.interrupt(Outage::Cut);
    assert_eq!(relay.shows("/readyz", "its database").await, 503);
    // An outage is not a lockout.
    let metrics = relay.get("/metrics").await.into_body();
    assert!(metrics.contains(r#"outbox_locked_out{server="database"} 0"#), "{metrics}");
    to_database.resume();
    assert_eq!(relay.shows("/readyz", "ok\n").await, 200);

    database.sql("ALTER TABLE @outbox_held RENAME TO elsewhere").await;
    relay.shows("/metrics", r#"outbox_locked_out{server="database"} 1"#).await;
    assert_eq!(relay.get("/readyz").await.status(), 503);
    assert_eq!(relay.get("/healthz").await.status(), 200);
}

#[tokio::test]
async fn a_standby_is_ready() {
    let database = Database::migrated(Engine::Sqlite).await;
    let start = || Served::start(database.command(&["relay", "--broker", "stdout:"]));
    let owner = start().await;
    owner.shows("/metrics", "outbox_lanes_owned 1").await;
    let standby = start().await;
    assert_eq!(standby.shows("/readyz", "ok\n").await, 200);
    standby.shows("/metrics", "outbox_lanes_owned 0").await;
}
