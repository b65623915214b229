//! Polls keep a connection and a plan between fetches, and must be no less careful for it.

use outbox_core::store::{Batch, Fetch, FetchKind};

use super::*;
use crate::fixture::on;

/// A relay that polls, and keeps all that it is given in memory.
struct Poller {
    store: SqlStore,
    lease: Lease,
    memory: Vec<Fetched>,
}

impl Poller {
    async fn new(store: &SqlStore) -> Self {
        let lease = lease(store).await;
        store.fetch(&lease, &fetch_of(ROOM)).await.unwrap();
        let mut poller = Self { store: store.clone(), lease, memory: Vec::new() };
        assert_eq!(poller.poll().await, "");
        poller
    }

    async fn try_poll(&mut self) -> Result<Batch, StepError> {
        let in_memory = self.memory.iter().map(|row| row.row).collect();
        let room = Room { bytes: 100_000, ..ROOM };
        let fetch = Fetch { in_memory, room, kind: FetchKind::Poll };
        let batch = self.store.fetch(&self.lease, &fetch).await?;
        self.memory.extend(batch.rows.clone());
        Ok(batch)
    }

    async fn poll(&mut self) -> String {
        ids(&self.try_poll().await.unwrap().rows)
    }

    async fn settle(&mut self) {
        let settle = keys(&std::mem::take(&mut self.memory));
        self.store.write(&self.lease, &Write { settle, ..Write::default() }).await.unwrap();
    }
}

on!(postgres, pgbouncer: polls_find_each_event_once_and_whole_and_none_that_is_for_later);
async fn polls_find_each_event_once_and_whole_and_none_that_is_for_later(db: &Database) {
    let mut poller = Poller::new(&db.store).await;
    let late = db.begin(events("a1")).await;
    db.enqueue(events("b1")).await;
    assert_eq!([poller.poll().await, poller.poll().await], ["b1", ""]);
    db.commit(late).await;
    assert_eq!(poller.poll().await, "a1");
    poller.settle().await;

    db.enqueue(vec![Message::bytes("thing", "c", "happened", [7; 50_000]).id("c1")]).await;
    assert_eq!(poller.poll().await, "c1");
    assert_eq!(poller.memory[0].envelope.payload.as_bytes(), [7; 50_000]);

    db.enqueue(events("d1").into_iter().map(|it| it.deliver_after(MINUTE)).collect()).await;
    let batch = poller.try_poll().await.unwrap();
    assert_eq!((batch.rows, batch.more), (vec![], true));
}

on!(postgres: a_poll_brings_nothing_during_a_pause_or_after_a_takeover);
async fn a_poll_brings_nothing_during_a_pause_or_after_a_takeover(db: &Database) {
    let mut poller = Poller::new(&db.store).await;
    db.store.set_paused(true).await.unwrap();
    db.enqueue(events("a1")).await;
    assert_eq!(poller.try_poll().await, Ok(Batch { paused: true, ..Batch::default() }));
    db.sql("DELETE FROM @outbox").await;
    db.store.set_paused(false).await.unwrap();

    let mut poller = Poller::new(&db.store).await;
    lease(&db.store).await;
    db.enqueue(events("a2")).await;
    assert_eq!(poller.try_poll().await, Err(StepError::Fenced));
}

on!(postgres: a_poll_does_not_pass_a_new_event_that_has_an_id_in_memory);
async fn a_poll_does_not_pass_a_new_event_that_has_an_id_in_memory(db: &Database) {
    let mut poller = Poller::new(&db.store).await;
    db.enqueue(events("a1")).await;
    assert_eq!(poller.poll().await, "a1");
    db.sql("DELETE FROM @outbox; SELECT setval('@outbox_id_seq', 1, false)").await;
    db.enqueue(events("b1 b2")).await;
    assert_eq!(poller.try_poll().await, Err(StepError::Fenced));
}

on!(postgres: between_polls_nothing_is_locked_and_a_rewrite_hides_no_event);
async fn between_polls_nothing_is_locked_and_a_rewrite_hides_no_event(db: &Database) {
    let pool = db.one_session::<sqlx::Postgres>().await;
    let pid: i32 = sqlx::query_scalar("SELECT pg_backend_pid()").fetch_one(&pool).await.unwrap();
    let mut poller = Poller::new(&db.outbox.store(pool)).await;
    let kept = format!(
        "SELECT 1 FROM pg_stat_activity WHERE pid = {pid} AND backend_xmin IS NOT NULL \
         UNION ALL SELECT 1 FROM pg_locks WHERE pid = {pid} AND locktype <> 'virtualxid'"
    );
    assert!(db.sql(&kept).await.is_empty());

    db.enqueue(events("a1")).await;
    let rewrite = "BEGIN; ALTER TABLE @outbox ADD COLUMN x uuid DEFAULT gen_random_uuid()";
    let mut rewriting = holding(db, rewrite).await;
    let finish = async {
        while waiting_sessions(db).await == 0 {}
        rewriting.script("COMMIT").await.unwrap();
    };
    assert_eq!(tokio::join!(poller.poll(), finish).0, "a1");
}

on!(postgres: polls_share_a_pool_of_one_and_leave_nothing_in_its_session);
async fn polls_share_a_pool_of_one_and_leave_nothing_in_its_session(db: &Database) {
    let pool = db.one_session::<sqlx::Postgres>().await;
    let session = async || -> (i32, i64, String) {
        let query = "SELECT pg_backend_pid(), count(*), current_setting('plan_cache_mode') \
                     FROM pg_prepared_statements WHERE from_sql";
        sqlx::query_as(query).fetch_one(&pool).await.unwrap()
    };
    let before = session().await;
    let mut poller = Poller::new(&db.outbox.store(pool.clone())).await;
    db.enqueue(events("a1")).await;
    assert_eq!(poller.poll().await, "a1");
    poller.settle().await;
    assert_eq!(session().await, before);

    poller.poll().await;
    poller.store.fetch(&poller.lease, &fetch_of(ROOM)).await.unwrap();
    assert_eq!(session().await, before);

    poller.poll().await;
    poller.store.release(&poller.lease).await.unwrap();
    assert_eq!(session().await, before);
}
