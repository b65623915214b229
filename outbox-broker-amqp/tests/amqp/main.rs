//! The adapter against a real RabbitMQ.

mod cloudevents;
mod cluster;
mod connecting;
mod diagnosing;
mod fixture;
mod own_node;
mod private_servers;
mod publishing;
mod slow_link;
mod subscribing;
mod unreadable;

mod broker {
    outbox_testkit::broker_conformance!(crate::fixture::Rabbit);
}

mod subscriber_on_a_classic_queue {
    outbox_testkit::subscriber_conformance!(crate::fixture::Rabbit);
}

mod subscriber_on_a_quorum_queue {
    outbox_testkit::subscriber_conformance!(crate::fixture::Rabbit<true>);
}
