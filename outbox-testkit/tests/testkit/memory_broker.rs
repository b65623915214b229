use outbox_core::{Broker, Incoming, Outcome, Outgoing, Subscriber};
use outbox_testkit::conformance::broker::{self, message};
use outbox_testkit::conformance::subscriber;
use outbox_testkit::{MemoryBroker, MemorySubscriber, Outage};

struct InMemory(MemoryBroker);

impl broker::Fixture for InMemory {
    type Broker = MemoryBroker;

    async fn start() -> Self {
        let broker = MemoryBroker::new();
        broker.set_missing("missing", true);
        broker.set_max_size(Some(1_000));
        Self(broker)
    }

    fn broker(&self) -> MemoryBroker {
        self.0.clone()
    }

    fn destination(&self) -> String {
        "orders".into()
    }

    fn missing_destination(&self) -> String {
        "missing".into()
    }

    async fn create_missing_destination(&self) {
        self.0.set_missing("missing", false);
    }

    async fn stored(&self, destination: &str) -> Vec<Incoming> {
        let messages = self.0.messages();
        messages.iter().filter(|sent| sent.destination == destination).map(Incoming::from).collect()
    }

    fn oversized(&self) -> usize {
        1_001
    }

    fn uncarriable(&self) -> Vec<fn(&mut Outgoing)> {
        vec![|sent| sent.envelope.headers.push(("ce-id".into(), "another".into()))]
    }

    async fn interrupt(&self, _: Outage) {
        self.0.set_down(true);
    }

    async fn resume(&self) {
        self.0.set_down(false);
    }

    async fn finish(self) {}
}

impl subscriber::Fixture for InMemory {
    type Subscriber = MemorySubscriber;

    fn subscriber(&self) -> MemorySubscriber {
        self.0.subscribe("billing")
    }
}

outbox_testkit::broker_conformance!(InMemory);
outbox_testkit::subscriber_conformance!(InMemory);

#[tokio::test]
async fn a_lost_acknowledgement_leaves_a_copy_and_a_rejection_does_not() {
    let broker = MemoryBroker::new();
    let sent = message("orders", 1);
    let rejected = Outcome::Rejected { permanent: false, why: "no".into() };
    for (outcome, copies) in [(rejected, 0), (Outcome::Unknown("lost".into()), 1)] {
        let chosen = outcome.clone();
        broker.decide_with(move |_| Some(chosen.clone()));
        assert_eq!(broker.publish(&sent).await, outcome);
        assert_eq!(broker.copies_of(&sent.envelope.id), copies);
    }
    broker.decide_with(|_| None);
    assert_eq!(broker.publish(&sent).await, Outcome::Acked);
    assert_eq!(broker.copies_of(&sent.envelope.id), 2);
}

#[tokio::test]
async fn groups_are_independent_and_can_receive_everything_again() {
    let broker = MemoryBroker::new();
    broker.publish(&message("orders", 1)).await;
    let mut billing = broker.subscribe("billing");
    let (receipt, first) = billing.receive().await.unwrap();
    billing.acknowledge(receipt);
    assert_eq!((broker.unacknowledged("billing"), broker.unacknowledged("mail")), (0, 1));

    broker.redeliver("billing");
    assert_eq!(broker.unacknowledged("billing"), 1);
    assert_eq!(billing.receive().await.unwrap().1, first);
}
