//! The statements of `outbox-sql/src/adopt`.
