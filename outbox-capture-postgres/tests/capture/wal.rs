use outbox_testkit::{Outage, Proxy};

use crate::server::{Ear, Server, until};

const RETAINED: &str =
    "SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint FROM pg_replication_slots";

#[tokio::test]
async fn the_slot_keeps_up_while_only_other_tables_are_busy_and_goes_with_the_capture() {
    let server = Server::publishing().await;
    // No relay listens, which is also how things stand while the broker is down.
    let (ear, capture) = Ear::listening_at(&server.url).await;
    server
        .run("CREATE TABLE other AS SELECT repeat('x', 1000) FROM generate_series(1, 30000)")
        .await;
    assert!(server.number(RETAINED).await > 20_000_000);
    until("the log is released", async || {
        server.run("INSERT INTO other VALUES ('x')").await;
        server.run("CHECKPOINT").await;
        server.number(RETAINED).await < 2_000_000
    })
    .await;
    assert_eq!((server.slots().await, ear.commits(), ear.following()), (1, 0, true));

    drop(capture);
    until("the slot is gone", async || server.slots().await == 0 && !ear.following()).await;
}

#[tokio::test]
async fn the_server_drops_the_slot_of_a_frozen_relay() {
    let server = Server::publishing().await;
    let proxy = Proxy::start(format!("127.0.0.1:{}", server.url.port().unwrap())).await.unwrap();
    let mut url = server.url.clone();
    url.set_port(Some(proxy.address().port())).unwrap();
    let (ear, _capture) = Ear::listening_at(&url).await;

    proxy.interrupt(Outage::Silent);
    until("the slot is gone", async || server.slots().await == 0 && !ear.following()).await;
    proxy.resume();
    until("the stream is back", async || ear.following()).await;
}
