//! The adapter against a real Kafka.
