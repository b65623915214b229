//! Whether cleanup can run beside Postgres's logical replication.

use outbox_core::Finding;

use super::Doctor;
use crate::database::names::Tables;
use crate::database::query::text;
use crate::{Dialect, Error};

const CHECK: &str = "replication";

impl Doctor<'_> {
    pub(super) async fn examine_replication(&self) -> Result<Vec<Finding>, Error> {
        let Tables { dialect, history, .. } = &*self.database.tables;
        if *dialect != Dialect::Postgres {
            return Ok(Vec::new());
        }
        let without_key = format!(
            "SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = '{history}'::regclass \
             AND pg_get_replica_identity_index(inhrelid) IS NULL"
        );
        let mut findings = Vec::from_iter(self.database.rows(without_key).await?.iter().map(|row| {
            Finding::warning(
                CHECK,
                format!(
                    "{} has no key as its replica identity, so if it is published, cleanup fails \
                     or stops the subscriber",
                    text(row, 0)
                ),
                "give it its part of history's key again, with REPLICA IDENTITY USING INDEX",
            )
        }));
        // Only under `publish_via_partition_root` is the parent table itself listed.
        let through_the_parent = format!(
            "SELECT pubname::text FROM pg_publication_tables \
             WHERE format('%I.%I', schemaname, tablename) = (\
             SELECT format('%I.%I', nspname, relname) FROM pg_class c \
             JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = '{history}'::regclass)"
        );
        findings.extend(self.database.rows(through_the_parent).await?.iter().map(|row| {
            Finding::warning(
                CHECK,
                format!(
                    "the publication {} does not pass on the truncation of a week, so history \
                     grows for ever at its subscribers",
                    text(row, 0)
                ),
                "run `outbox cleanup` there too, or turn publish_via_partition_root off",
            )
        }));
        Ok(findings)
    }
}
