//! Whether there is one primary, and whether a failover would keep its commits.

use outbox_core::Finding;

use super::Doctor;
use crate::database::session::scalar;
use crate::{Dialect, Error};

const CHECK: &str = "failover";
const LOSES_COMMITS: &str = "so a failover can undo a commit whose event was already published";

/// A sender to a standby belongs to no database, which any role can see.
const POSTGRES_ASYNCHRONOUS_STANDBYS: &str = "SELECT count(*) FROM pg_stat_replication r \
    JOIN pg_stat_activity a USING (pid) \
    WHERE a.datid IS NULL AND current_setting('synchronous_standby_names') = ''";

/// Only a role with `PROCESS` sees them.
const MYSQL_REPLICAS: &str =
    "SELECT count(*) FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";

/// Galera and Group Replication raise it, to give each primary ids of its own.
const MYSQL_ID_STEP: &str = "SELECT CAST(@@auto_increment_increment AS SIGNED)";

impl Doctor<'_> {
    /// A server tells too little for any finding to say that all is well.
    pub(super) async fn examine_failover(&self) -> Result<Vec<Finding>, Error> {
        let number =
            async |query| Ok::<_, Error>(scalar(&self.database.rows(query).await?).unwrap_or(0));
        let mut findings = Vec::new();
        match self.database.dialect() {
            Dialect::Postgres if number(POSTGRES_ASYNCHRONOUS_STANDBYS).await? > 0 => {
                findings.push(Finding::warning(
                    CHECK,
                    format!("commits wait for no standby, {LOSES_COMMITS}"),
                    "name each standby that may take over in synchronous_standby_names",
                ));
            }
            Dialect::MySql => {
                if number(MYSQL_REPLICAS).await? > 0 {
                    findings.push(Finding::warning(
                        CHECK,
                        format!(
                            "a replica is connected, which by default lags behind, {LOSES_COMMITS}"
                        ),
                        "if it may take over, make sure that replication is semisynchronous",
                    ));
                }
                if number(MYSQL_ID_STEP).await? > 1 {
                    findings.push(Finding::warning(
                        CHECK,
                        "auto_increment_increment is above 1, as it is with several primaries, \
                         whose ids do not follow the order of events",
                        "send all writers and relays to one primary",
                    ));
                }
            }
            Dialect::Postgres | Dialect::Sqlite => {}
        }
        Ok(findings)
    }
}
