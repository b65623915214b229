//! Whether there is one primary, and whether a failover would keep its commits.

use outbox_core::Finding;

use crate::database::Database;
use crate::database::rows::Rows;
use crate::database::sql_file::{SqlFile, sql};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("failover.sql"));

pub(super) const CHECK: &str = "failover";
const LOSES_COMMITS: &str = "so a failover can undo a commit whose event was already published";

/// A server tells too little to show that a failover is safe, so no finding here is `Ok`.
pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    let number = async |query: String| database.rows(query).await?.one::<i64>();
    let mut findings = Vec::new();
    match tables.dialect {
        Dialect::Postgres => {
            if number(sql!(tables, SQL.count_asynchronous_standbys)).await? > 0 {
                findings.push(Finding::warning(
                    CHECK,
                    format!("commits wait for no standby, {LOSES_COMMITS}"),
                    "name each standby that may take over in synchronous_standby_names",
                ));
            }
        }
        Dialect::MySql => {
            if number(sql!(tables, SQL.count_replicas)).await? > 0 {
                findings.push(Finding::warning(
                    CHECK,
                    format!(
                        "a replica is connected, which by default lags behind, {LOSES_COMMITS}"
                    ),
                    "if it may take over, make sure that replication is semisynchronous",
                ));
            }
            if number(sql!(tables, SQL.id_increment)).await? > 1 {
                findings.push(Finding::warning(
                    CHECK,
                    "auto_increment_increment is above 1, as it is with several primaries, whose \
                     ids do not follow the order of events",
                    "send all writers and relays to one primary",
                ));
            }
        }
        Dialect::Sqlite => {}
    }
    Ok(findings)
}
