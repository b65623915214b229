use async_nats::jetstream::stream::Config;
use outbox_broker_nats::{Nats, NatsSubscriber};
use outbox_core::{Incoming, Outgoing, Subscriber};
use outbox_testkit::Outage;
use outbox_testkit::conformance::{broker, subscriber};

use crate::support::{Corner, next};

impl broker::Fixture for Corner {
    type Broker = Nats;

    async fn start() -> Self {
        let corner = Self::empty().await;
        corner.create("orders", Config::default()).await;
        corner
    }

    fn broker(&self) -> Nats {
        self.proxied()
    }

    fn destination(&self) -> String {
        self.subject("orders")
    }

    fn missing_destination(&self) -> String {
        self.subject("missing")
    }

    async fn create_missing_destination(&self) {
        self.create("missing", Config::default()).await;
    }

    async fn stored(&self, destination: &str) -> Vec<Incoming> {
        let name = self.jetstream.stream_by_subject(destination).await.unwrap();
        let count = self.jetstream.get_stream(name).await.unwrap().cached_info().state.messages;
        let mut subscriber = self.direct().subscribe(&self.name, destination).unwrap();
        let mut stored = Vec::new();
        for _ in 0..count {
            let (_, mut message) = next(&mut subscriber).await;
            message.headers.retain(|(name, _)| name != "Nats-Msg-Id");
            stored.push(message);
        }
        subscriber.close().await;
        stored
    }

    /// Only the headers take this over the limit.
    fn oversized(&self) -> usize {
        self.jetstream.client().max_payload() - 10
    }

    fn uncarriable(&self) -> Vec<fn(&mut Outgoing)> {
        fn header(sent: &mut Outgoing, name: &str, value: &str) {
            sent.envelope.headers.push((name.into(), value.into()));
        }
        vec![
            |sent| sent.destination.clear(),
            |sent| sent.destination += ".two words",
            |sent| sent.destination += ".no\u{a0}break",
            |sent| sent.destination += ".\r\nPING",
            |sent| sent.destination += "..empty",
            |sent| sent.destination += ".*",
            |sent| sent.destination += ".>",
            |sent| sent.destination += &".long".repeat(1_000),
            |sent| sent.destination = "$JS.API.INFO".into(),
            |sent| sent.envelope.content_type = Some("text/plain\r\nx: y".into()),
            |sent| header(sent, "", "x"),
            |sent| header(sent, "a:b", "x"),
            |sent| header(sent, "naïve", "x"),
            |sent| header(sent, "note", "two\nlines"),
            |sent| header(sent, "ce-id", "another"),
            |sent| header(sent, "nats-rollup", "all"),
            |sent| header(sent, "Original-Nats-Msg-Id", "1"),
            |sent| header(sent, "note", "Nats-Msg-Id: 1"),
            |sent| header(sent, "large", &"x".repeat(65_500)),
        ]
    }

    async fn interrupt(&self, outage: Outage) {
        self.proxy.interrupt(outage);
    }

    async fn resume(&self) {
        self.proxy.resume();
    }

    async fn finish(self) {
        self.clean_up().await;
    }
}

impl subscriber::Fixture for Corner {
    type Subscriber = NatsSubscriber;

    fn subscriber(&self) -> NatsSubscriber {
        self.proxied().subscribe(&self.name, &self.subject("orders")).unwrap()
    }
}

outbox_testkit::broker_conformance!(Corner);
outbox_testkit::subscriber_conformance!(Corner);
