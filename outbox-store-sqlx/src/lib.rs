//! The outbox on sqlx: Postgres, MySQL and SQLite.
