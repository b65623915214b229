//! The adapter against a real Kafka.

mod detour;
mod fixture;
mod injected;
mod java;
mod options;
mod publishing;
mod security;
mod subscribing;

mod broker_conformance {
    outbox_testkit::broker_conformance!(crate::fixture::Corner);
}

mod subscriber_conformance {
    outbox_testkit::subscriber_conformance!(crate::fixture::Corner);
}
