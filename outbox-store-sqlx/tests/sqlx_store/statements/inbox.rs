//! The statements of `outbox-sql/src/inbox`.
