//! Has the tests compile the Rust in the README and the manual.

#![cfg(all(doctest, feature = "manual"))]

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        struct $name;
    )*};
}

pages! {
    Readme: "README.md",
    Kafka: "docs/brokers/kafka.md",
    Nats: "docs/brokers/nats.md",
    Rabbitmq: "docs/brokers/rabbitmq.md",
    Consuming: "docs/consuming.md",
    Credentials: "docs/credentials.md",
    Diesel: "docs/diesel.md",
    GettingStarted: "docs/getting-started.md",
    Handlers: "docs/handlers.md",
    LogCapture: "docs/log-capture.md",
    ManyOutboxes: "docs/many-outboxes.md",
    Monitoring: "docs/monitoring.md",
    Moving: "docs/moving.md",
    Operating: "docs/operating.md",
    Relay: "docs/relay.md",
    Testing: "docs/testing.md",
    Writing: "docs/writing.md",
}
