//! The statements of `outbox-sql/src/operate`.
