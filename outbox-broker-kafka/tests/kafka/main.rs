//! The adapter against a real Kafka.

mod deadlines;
mod fixture;
mod injected;
mod java;
mod options;
mod positions;
mod publishing;
mod refusals;
mod runs;
mod security;
mod sending;
mod subscribing;
mod tokens;
mod topics;

mod broker_conformance {
    outbox_testkit::broker_conformance!(crate::fixture::Corner);
}

mod subscriber_conformance {
    outbox_testkit::subscriber_conformance!(crate::fixture::Corner);
}
