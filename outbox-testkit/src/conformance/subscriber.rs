//! What every [`Subscriber`] must do. Implement [`Fixture`], and call
//! [`subscriber_conformance!`](crate::subscriber_conformance) in a test module.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use outbox_core::{BrokerError, Incoming, Subscriber};
use tokio::time::{sleep, timeout};

use super::broker::{self, deliver, message, within_a_minute};
use crate::Outage;

/// A broker's fixture that can also subscribe.
pub trait Fixture: broker::Fixture {
    /// The adapter under test.
    type Subscriber: Subscriber;

    /// A new member of this fixture's one group, which reads the
    /// [`destination`](broker::Fixture::destination) from its start.
    /// [`interrupt`](broker::Fixture::interrupt) cuts it off.
    fn subscriber(&self) -> Self::Subscriber;
}

/// Expands to a `#[tokio::test]` for each case of
/// [`conformance::subscriber`](crate::conformance::subscriber), given a type that implements its
/// `Fixture`. It needs tokio's `macros` and `rt-multi-thread`.
#[macro_export]
macro_rules! subscriber_conformance {
    ($fixture:ty) => {
        $crate::broker_cases!(subscriber, $fixture:
            messages_arrive_whole_and_in_order,
            a_thousand_messages_can_be_held_unacknowledged,
            acknowledged_messages_do_not_come_back_after_close,
            a_successor_gets_the_unacknowledged_first_after_close,
            a_successor_gets_the_unacknowledged_first_after_a_drop,
            two_subscribers_at_once_leave_no_gaps,
            a_cancelled_receive_loses_nothing,
            a_subscriber_resumes_without_gaps_after_a_cut,
            a_subscriber_resumes_without_gaps_after_silence,
        );
    };
}

/// The numbers of the messages that any member of the group has acknowledged.
type Acknowledged = RefCell<BTreeSet<i64>>;

/// A subscriber, with every message it yields checked for a gap before it.
struct Member<'a, S: Subscriber> {
    subscriber: S,
    acknowledged: &'a Acknowledged,
    yielded: BTreeSet<i64>,
    receipts: BTreeMap<i64, Vec<S::Receipt>>,
}

impl<'a, S: Subscriber> Member<'a, S> {
    fn join(fixture: &impl Fixture<Subscriber = S>, acknowledged: &'a Acknowledged) -> Self {
        let subscriber = fixture.subscriber();
        Self { subscriber, acknowledged, yielded: BTreeSet::new(), receipts: BTreeMap::new() }
    }

    async fn receive(&mut self) -> (i64, Incoming) {
        let (receipt, found) = loop {
            match self.subscriber.receive().await {
                Ok(delivery) => break delivery,
                Err(BrokerError::Unavailable(_)) => sleep(Duration::from_millis(100)).await,
                Err(error) => panic!("receive gave {error:?}"),
            }
        };
        let number = found.attribute("id").and_then(|id| id.strip_prefix('e')?.parse().ok());
        let number = number.expect("the id of a message that the test sent");
        let acknowledged = self.acknowledged.borrow();
        let gap = (0..number).find(|n| !self.yielded.contains(n) && !acknowledged.contains(n));
        assert_eq!(gap, None, "message {number} was yielded before an unacknowledged earlier one");
        self.yielded.insert(number);
        self.receipts.entry(number).or_default().push(receipt);
        (number, found)
    }

    async fn receive_through(&mut self, last: i64) {
        let receiving = async { while self.receive().await.0 != last {} };
        within_a_minute(&format!("message {last}"), receiving).await;
    }

    fn acknowledge(&mut self, numbers: impl IntoIterator<Item = i64>) {
        for number in numbers {
            self.acknowledged.borrow_mut().insert(number);
            for receipt in self.receipts.remove(&number).unwrap_or_default() {
                self.subscriber.acknowledge(receipt);
            }
        }
    }

    async fn close(self) {
        within_a_minute("close", self.subscriber.close()).await;
    }
}

/// Publishes one at a time, so that the broker's order is that of the numbers.
async fn publish(fixture: &impl Fixture, numbers: Range<i64>) {
    let broker = fixture.broker();
    for number in numbers {
        deliver(&broker, &message(&fixture.destination(), number)).await;
    }
}

/// Both a backlog and later messages arrive, with their envelope and body.
pub async fn messages_arrive_whole_and_in_order<F: Fixture>(fixture: &F) {
    let acknowledged = Acknowledged::default();
    publish(fixture, 0..20).await;
    let mut member = Member::join(fixture, &acknowledged);
    let (_, found) = within_a_minute("a message", member.receive()).await;
    let sent = message(&fixture.destination(), 0);
    assert_eq!(found.destination, sent.destination);
    assert_eq!(found.body.as_bytes(), sent.body());
    assert_eq!(found.content_type.as_deref(), sent.content_type());
    for (name, value) in sent.attributes() {
        assert_eq!(found.attribute(name), Some(&*value), "{name}");
    }
    member.receive_through(19).await;
    publish(fixture, 20..40).await;
    member.receive_through(39).await;
    member.close().await;
}

/// One slow message does not stop the flow, however many finish behind it.
pub async fn a_thousand_messages_can_be_held_unacknowledged<F: Fixture>(fixture: &F) {
    let broker = fixture.broker();
    let sent: Vec<_> = (0..2_500).map(|number| message(&fixture.destination(), number)).collect();
    join_all(sent.iter().map(|message| deliver(&broker, message))).await;
    let mut subscriber = fixture.subscriber();
    let (mut ids, mut held) = (BTreeSet::new(), Vec::new());
    within_a_minute("every message", async {
        while ids.len() < sent.len() {
            let Ok((receipt, found)) = subscriber.receive().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            ids.insert(found.attribute("id").expect("an id").to_owned());
            held.push(receipt);
            if held.len() == 1_000 {
                held.drain(1..).for_each(|receipt| subscriber.acknowledge(receipt));
            }
        }
    })
    .await;
    within_a_minute("close", subscriber.close()).await;
}

/// Acknowledgements count in any order, and `close` sends them.
pub async fn acknowledged_messages_do_not_come_back_after_close<F: Fixture>(fixture: &F) {
    let acknowledged = Acknowledged::default();
    publish(fixture, 0..20).await;
    let mut first = Member::join(fixture, &acknowledged);
    first.receive_through(19).await;
    first.acknowledge((0..20).rev());
    first.close().await;

    publish(fixture, 20..21).await;
    let mut successor = Member::join(fixture, &acknowledged);
    assert_eq!(within_a_minute("a message", successor.receive()).await.0, 20);
    successor.close().await;
}

/// What a member left unfinished at `close` comes before anything newer.
pub async fn a_successor_gets_the_unacknowledged_first_after_close<F: Fixture>(fixture: &F) {
    hands_over(fixture, true).await;
}

/// What a member left unfinished when it died comes before anything newer.
pub async fn a_successor_gets_the_unacknowledged_first_after_a_drop<F: Fixture>(fixture: &F) {
    hands_over(fixture, false).await;
}

async fn hands_over(fixture: &impl Fixture, closing: bool) {
    let acknowledged = Acknowledged::default();
    publish(fixture, 0..30).await;
    let mut first = Member::join(fixture, &acknowledged);
    first.receive_through(19).await;
    first.acknowledge([19, 2, 0, 1, 7, 12, 11]);
    match closing {
        true => first.close().await,
        false => drop(first),
    }

    publish(fixture, 30..40).await;
    let mut successor = Member::join(fixture, &acknowledged);
    successor.receive_through(39).await;
    successor.close().await;
}

/// Two members finish everything between them, though one leaves with work in hand.
pub async fn two_subscribers_at_once_leave_no_gaps<F: Fixture>(fixture: &F) {
    let acknowledged = Acknowledged::default();
    let (left, total) = (Cell::new(false), 60);
    let work = async || {
        let mut member = Member::join(fixture, &acknowledged);
        while acknowledged.borrow().len() < total {
            let received = timeout(Duration::from_millis(200), member.receive()).await;
            let Ok((number, _)) = received else { continue };
            // Only the first to reach message 30 leaves, with 25 to 30 unfinished.
            if number == 30 && !left.replace(true) {
                break;
            }
            let finished = if left.get() { number } else { number.min(24) };
            member.acknowledge(0..=finished);
        }
        member.close().await;
    };
    let both = async { tokio::join!(work(), work(), publish(fixture, 0..total as i64)) };
    within_a_minute("every message to be acknowledged", both).await;
}

/// `receive` can be raced against a timer or a shutdown signal, also while it connects.
pub async fn a_cancelled_receive_loses_nothing<F: Fixture>(fixture: &F) {
    let acknowledged = Acknowledged::default();
    let mut member = Member::join(fixture, &acknowledged);
    let impatient = async {
        while !member.yielded.contains(&49) {
            let _ = member.receive().now_or_never();
            let _ = timeout(Duration::from_millis(2), member.receive()).await;
        }
    };
    within_a_minute("message 49", async { tokio::join!(impatient, publish(fixture, 0..50)) }).await;
    member.close().await;
}

/// The same subscriber goes on after its connection was closed.
pub async fn a_subscriber_resumes_without_gaps_after_a_cut<F: Fixture>(fixture: &F) {
    rides_out(fixture, Outage::Cut).await;
}

/// The same subscriber goes on after its connection went silent.
pub async fn a_subscriber_resumes_without_gaps_after_silence<F: Fixture>(fixture: &F) {
    rides_out(fixture, Outage::Silent).await;
}

async fn rides_out(fixture: &impl Fixture, outage: Outage) {
    let acknowledged = Acknowledged::default();
    publish(fixture, 0..20).await;
    let mut member = Member::join(fixture, &acknowledged);
    member.receive_through(9).await;
    fixture.interrupt(outage).await;
    member.acknowledge([0, 1, 5]);
    fixture.resume().await;

    publish(fixture, 20..30).await;
    member.receive_through(29).await;
    // Receipts from before the outage must not acknowledge anything else after it.
    member.acknowledge([2, 3, 9]);
    member.close().await;
    let mut successor = Member::join(fixture, &acknowledged);
    successor.receive_through(29).await;
    successor.close().await;
}
