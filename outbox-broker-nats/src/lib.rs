//! NATS JetStream for the outbox.
