//! Apache Kafka for the outbox.
