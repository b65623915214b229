//! The statements of `outbox-sql/src/relay`.
