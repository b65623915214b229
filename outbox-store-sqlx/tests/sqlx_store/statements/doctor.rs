//! The statements of `outbox-sql/src/doctor`.
