//! Messages that wait in the inbox.

use std::time::Duration;

use outbox_core::Timestamp;
use outbox_core::inbox::Admission::{BehindParked, Duplicate, First};
use outbox_core::inbox::{Cause, Deferral, InboxStore, InboxTransaction, Parked, Tries};
use tokio::time::sleep;

use super::InboxFixture;
use super::harness::{HOUR, deferral, due_now, instance, key};

pub async fn parked_messages_come_back_whole_once_and_in_order(fixture: &impl InboxFixture) {
    let mut billing = instance(fixture).await;
    billing.stored_at = Some(Timestamp::from_micros(7));
    assert_eq!(billing.park("a2", due_now()).await, Parked::Stored);
    for name in ["a1", "a2", "a3", "a1"] {
        assert_eq!(billing.park(name, Cause::NotBegun).await, Parked::Stored);
    }
    for name in ["a2", "a1", "a3"] {
        assert_eq!(billing.apply("a4").await, [BehindParked]);
        assert_eq!(billing.peek("a").await.expect("it is due").message, Ok(billing.message(name)));
        let (mut transaction, head) = billing.resume("a").await.expect("it is still there");
        assert_eq!((head.is_last, head.was_kept), (name == "a3", false));
        assert!(transaction.claim(key(name), None).await.unwrap());
        transaction.commit().await.unwrap();
    }
    assert!(billing.peek("a").await.is_none());
    assert_eq!(billing.apply("a3 a4").await, [Duplicate, First]);
}

pub async fn a_message_is_stored_only_if_it_must_be(fixture: &impl InboxFixture) {
    let billing = instance(fixture).await;
    billing.apply("a1").await;
    assert_eq!(billing.park("a1", due_now()).await, Parked::Duplicate);
    assert_eq!(billing.park("a2", Cause::NotBegun).await, Parked::NothingAhead);
    assert_eq!(billing.park("a3", Cause::Unhandled).await, Parked::Stored);
    let survey = billing.store.survey(10).await.unwrap();
    assert_eq!((survey.due, survey.stuck, survey.oldest), (Vec::new(), 0, None));
    assert_eq!(billing.apply("a2 a3").await, [First, First]);
}

pub async fn a_head_keeps_its_wait_and_its_failures_and_the_next_starts_afresh(
    fixture: &impl InboxFixture,
) {
    let tries = Tries { failures: 3, attempts: 2, timeouts: 1 };
    let due = Deferral { tries, ..deferral(Some(Duration::ZERO)) };
    let before_restart = instance(fixture).await;
    before_restart.park("a1", Cause::Deferred(due.clone())).await;
    before_restart.park("a2", Cause::Deferred(deferral(None))).await;

    let billing = instance(fixture).await;
    let head = billing.peek("a").await.expect("a follower does not change when its head is due");
    assert_eq!(head.tries, tries);
    for (retry_in, stuck) in [(Some(HOUR), 0), (Some(Duration::MAX), 0), (None, 1)] {
        billing.defer("a", head.row, deferral(retry_in)).await;
        let survey = billing.store.survey(10).await.unwrap();
        assert_eq!((survey.due, survey.stuck), (Vec::new(), stuck));
        assert!(billing.peek("a").await.is_none());
    }
    billing.defer("a", head.row, due).await;
    let (transaction, resumed) = billing.resume("a").await.expect("it is due again");
    assert_eq!(resumed.tries, tries);
    transaction.commit().await.unwrap();

    billing.defer("a", head.row, deferral(None)).await;
    let next = billing.peek("a").await.expect("a late deferral is not for the next head");
    assert_eq!(next.tries, Tries::default());
}

pub async fn a_survey_names_the_longest_due_first_and_no_head_is_tried_twice_at_once(
    fixture: &impl InboxFixture,
) {
    let (billing, pause) = (instance(fixture).await, Duration::from_millis(20));
    for name in ["c1", "a1", "b1"] {
        billing.park(name, due_now()).await;
        sleep(pause).await;
    }
    let survey = billing.store.survey(2).await.unwrap();
    assert_eq!(survey.due, ["c", "a"].map(|letter| billing.aggregate(letter)));
    assert!(survey.oldest.is_some_and(|age| (2 * pause..HOUR).contains(&age)), "{survey:?}");

    // A store with one transaction at a time makes the second wait for the first.
    if billing.store.concurrency() > 1 {
        let other = instance(fixture).await;
        let _trying = billing.resume("c").await.expect("it is due");
        assert!(other.peek("c").await.is_none());
        assert!(other.peek("a").await.is_some());
    }
}
