use outbox_core::Store;
use outbox_store_sqlx::{AnyPool, Outbox};

use crate::server::{Ear, Server, until};

#[tokio::test]
async fn with_two_hosts_the_store_and_the_capture_follow_the_primary() {
    let primary = Server::publishing().await;
    let standby = primary.standby().await;
    let url = format!(
        "postgresql://postgres:{}@127.0.0.1:{},127.0.0.1:{}/postgres?target_session_attrs=read-write",
        primary.url.password().unwrap(),
        standby.url.port().unwrap(),
        primary.url.port().unwrap(),
    );
    let store = Outbox::default().store(AnyPool::open(&url).unwrap());
    store.check().await.unwrap();
    store.set_paused(true).await.unwrap();
    let (ear, _capture) = Ear::listening_at(&url).await;
    assert_eq!((primary.slots().await, standby.slots().await), (1, 0));

    drop(primary);
    let refusal = async || store.check().await.is_err_and(|it| it.to_string().contains("standby"));
    until("the store says that only a standby is left", refusal).await;
    standby.run("SELECT pg_promote()").await;
    until("the store writes to the new primary", async || store.set_paused(false).await.is_ok())
        .await;
    until("the capture moves", async || ear.following() && standby.slots().await == 1).await;
    standby.run("INSERT INTO outbox (aggregate_id, event_type) VALUES ('1', 'a')").await;
    until("the commit is heard", async || ear.commits() > 0).await;
}
