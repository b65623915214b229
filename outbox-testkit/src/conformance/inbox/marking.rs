//! Markers and versions.

use std::time::Duration;

use outbox_core::Timestamp;
use outbox_core::inbox::Admission::{BehindParked, Duplicate, First, TooOld};
use outbox_core::inbox::{Cause, Claim, InboxStore, InboxTransaction, Parked, Version};
use tokio::time::sleep;

use super::InboxFixture;
use super::harness::{HOUR, Instance, due_now, instance, key};

pub async fn markers_commit_with_their_effect_and_belong_to_one_consumer(
    fixture: &impl InboxFixture,
) {
    let billing = instance(fixture).await;
    for (effects, names) in (0..).zip(["a1", "b1 b2 c1"]) {
        let write = async || {
            let mut transaction = billing.begin(names).await.transaction.expect("they are new");
            fixture.write_effect(transaction.connection()).await;
            transaction
        };
        drop(write().await);
        write().await.roll_back().await.unwrap();
        assert_eq!(fixture.effects().await, effects);
        write().await.commit().await.unwrap();
        assert_eq!(fixture.effects().await, effects + 1);
        assert!(billing.apply(names).await.iter().all(|admission| *admission == Duplicate));
    }
    let shipping = Instance::start(fixture.store("shipping", HOUR)).await;
    assert_eq!(shipping.apply("a1 b1").await, [First, First]);
}

pub async fn a_batch_marks_only_the_messages_that_it_admits(fixture: &impl InboxFixture) {
    let billing = instance(fixture).await;
    billing.apply("a1 b1").await;
    billing.park("b2", due_now()).await;
    assert_eq!(
        billing.apply("a1 a2 a2 b1 b3 b3 c1 c1'é C1").await,
        [Duplicate, First, Duplicate, Duplicate, BehindParked, BehindParked, First, First, First]
    );
    assert_eq!(billing.apply("b3 b4").await, [BehindParked, BehindParked]);
    billing.resume("b").await.expect("it is due").0.commit().await.unwrap();
    assert_eq!(billing.apply("b3 b4 a2 c1'é").await, [First, First, Duplicate, Duplicate]);
}

pub async fn overlapping_batches_admit_each_event_once(fixture: &impl InboxFixture) {
    let (one, other) = (instance(fixture).await, instance(fixture).await);
    for (first_commits, names) in [(true, ["a1 b1", "c1 b1 a1"]), (false, ["a2 b2", "c2 b2 a2"])] {
        let transaction = one.begin(names[0]).await.transaction.expect("they are new");
        let ending = async {
            sleep(Duration::from_millis(100)).await;
            if first_commits { transaction.commit().await } else { transaction.roll_back().await }
        };
        let (admissions, ended) = tokio::join!(other.apply(names[1]), ending);
        ended.unwrap();
        let shared = if first_commits { Duplicate } else { First };
        assert_eq!(admissions, [First, shared, shared]);
    }
}

pub async fn a_message_from_before_a_deleted_marker_is_too_old_and_holds_nothing_up(
    fixture: &impl InboxFixture,
) {
    let mut billing = Instance::start(fixture.store("billing", Duration::ZERO)).await;
    billing.stored_at = Some(Timestamp::from_micros(1));
    assert_eq!(billing.apply("a1").await, [First]);
    sleep(Duration::from_millis(20)).await;
    while billing.store.clean_up_some().await.unwrap() {}

    assert_eq!(billing.apply("a1").await, [TooOld]);
    assert_eq!(billing.apply("a1 b1").await, [TooOld, TooOld]);
    let (aggregate, old) = (&billing.aggregate("a"), billing.stored_at);
    let replayed = [("a1", old), ("a1", None), ("a2", None)];
    let replayed = replayed.map(|(name, stored_at)| Claim { key: key(name), stored_at, aggregate });
    let begun = billing.store.begin(&replayed, HOUR).await.unwrap();
    assert_eq!(begun.admissions, [TooOld, TooOld, BehindParked], "a2 must not pass a1's replay");
    assert_eq!(billing.park("a1", Cause::NotBegun).await, Parked::TooOld);
    assert_eq!(billing.park("b1", due_now()).await, Parked::TooOld);
    assert_eq!(billing.store.survey(10).await.unwrap().stuck, 2);
    billing.stored_at = None;
    assert_eq!(billing.apply("a2 b2").await, [First, First]);
}

pub async fn versions_rise_with_their_transaction(fixture: &impl InboxFixture) {
    let billing = instance(fixture).await;
    for (name, version, wanted, commits) in [
        ("a1", 3, Version::Next, true),
        ("a2", 9, Version::Gap(4..=8), false),
        ("a3", 4, Version::Next, true),
        ("a4", 4, Version::Same, true),
        ("a5", 3, Version::Older, true),
        ("b1", 1, Version::Next, true),
    ] {
        let mut transaction = billing.begin(name).await.transaction.expect("it is new");
        assert_eq!(transaction.advance(&billing.aggregate(name), version).await.unwrap(), wanted);
        if commits { transaction.commit().await } else { transaction.roll_back().await }.unwrap();
    }
}
