//! The sqlx store against real Postgres, MySQL and SQLite.

mod classing;
mod clocks;
mod connecting;
mod enqueue;
mod fixture;
mod guarding;
mod migrating;
mod neighbours;
mod operate;
mod plain_sql;
mod scaling;
mod stalls;
mod statements;
mod surroundings;

mod postgres {
    outbox_testkit::store_conformance!(crate::fixture::Database::postgres());
}

mod pgbouncer {
    outbox_testkit::store_conformance!(crate::fixture::Database::pgbouncer());
}

mod mysql {
    outbox_testkit::store_conformance!(crate::fixture::Database::mysql());
}

mod sqlite {
    outbox_testkit::store_conformance!(crate::fixture::Database::sqlite());
}
