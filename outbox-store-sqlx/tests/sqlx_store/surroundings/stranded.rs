//! A head that is deleted by hand.

use outbox_sql::{Checkup, DrainState};
use outbox_testkit::conformance::store::StoreFixture;

use super::{deliver, events, hold_behind_dead, ids};
use crate::fixture::{Database, on};

const DELETE_THE_HEAD: &str = "DELETE FROM @outbox_held WHERE event_id = 'a1'";

on!(postgres, mysql, sqlite: the_follower_of_a_deleted_head_becomes_the_head);
async fn the_follower_of_a_deleted_head_becomes_the_head(db: &Database) {
    hold_behind_dead(db, events("a1 a2 a3")).await;
    db.sql(DELETE_THE_HEAD).await;
    let findings = db.store.doctor(&Checkup::default()).await.unwrap();
    assert!(findings.iter().any(|it| it.seen.contains("lost their head")), "{findings:?}");
    assert_eq!(db.store.watch_drain().look().await.unwrap(), DrainState::Working);
    assert_eq!(ids(&deliver(&db.store).await.unwrap()), "a2 a3");
}

on!(postgres, mysql, sqlite: a_new_event_does_not_overtake_the_followers_of_a_deleted_head);
async fn a_new_event_does_not_overtake_the_followers_of_a_deleted_head(db: &Database) {
    let lease = hold_behind_dead(db, events("a1 a2 a3")).await;
    db.sql(DELETE_THE_HEAD).await;
    db.enqueue(events("a4")).await;
    let (mut rows, mut delivered) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        rows = db.step(&lease, &rows).await.unwrap();
        delivered.extend(rows.clone());
    }
    assert_eq!(ids(&delivered), "a2 a3 a4");
}
