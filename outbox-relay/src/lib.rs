//! The outbox relay, on tokio.
