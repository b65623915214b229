//! Whether cleanup can run beside Postgres's logical replication.

use outbox_core::Finding;

use crate::database::Database;
use crate::database::rows::Rows;
use crate::database::sql_file::{SqlFile, sql};
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("replication.sql"));

pub(super) const CHECK: &str = "replication";

pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    if tables.dialect != Dialect::Postgres {
        return Ok(Vec::new());
    }
    let mut findings = Vec::new();
    let partitions = database.rows(sql!(tables, SQL.partitions_without_replica_identity)).await?;
    for partition in partitions.all::<String>()? {
        findings.push(Finding::warning(
            CHECK,
            format!(
                "{partition} has no key as its replica identity, so if it is published, cleanup \
                 fails or stops the subscriber"
            ),
            "give it its part of history's key again, with REPLICA IDENTITY USING INDEX",
        ));
    }
    let publications = database.rows(sql!(tables, SQL.publications_via_partition_root)).await?;
    for publication in publications.all::<String>()? {
        findings.push(Finding::warning(
            CHECK,
            format!(
                "the publication {publication} does not pass on the truncation of a week, so \
                 history grows for ever at its subscribers"
            ),
            "run `outbox cleanup` there too, or turn publish_via_partition_root off",
        ));
    }
    Ok(findings)
}
