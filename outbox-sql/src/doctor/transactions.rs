//! Old transactions, which keep the database from clearing away delivered rows.

use std::time::Duration;

use outbox_core::Finding;

use super::findings::{is_denied, or_ok};
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::span_micros;
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("transactions.sql"));

pub(super) const CHECK: &str = "transactions";

row! {
    struct OldTransaction {
        /// In seconds.
        age: i64,
        description: String,
        sql_to_end_it: String,
    }
}

pub(super) async fn check(database: &Database, age: Duration) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    // SQLite does not tell one connection about another.
    if tables.dialect == Dialect::Sqlite {
        return Ok(Vec::new());
    }
    let seconds = span_micros(age) / 1_000_000;
    let transactions = match database.rows(sql!(tables, SQL.old_transactions, seconds)).await {
        Err(error) if is_denied(&error) => return Ok(vec![cannot_see_without("PROCESS")]),
        rows => rows?.all()?,
    };
    let mut findings = Vec::new();
    for OldTransaction { age, description, sql_to_end_it } in transactions {
        findings.push(Finding::warning(
            CHECK,
            format!("{description} has been open for {age} s, so delivered rows pile up uncleared"),
            format!("have its owner finish it, or end it: {sql_to_end_it}"),
        ));
    }
    if tables.dialect == Dialect::Postgres
        && !database.rows(sql!(tables, SQL.find_hidden_session)).await?.is_empty()
    {
        findings.push(cannot_see_without("pg_read_all_stats"));
    }
    Ok(or_ok(findings, CHECK, format!("none has been open for {seconds} s")))
}

fn cannot_see_without(right: &str) -> Finding {
    let fix = format!("run the doctor once as a role that has {right}");
    Finding::warning(CHECK, "this role cannot see other roles' transactions", fix)
}
