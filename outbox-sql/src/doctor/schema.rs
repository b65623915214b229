//! The tables, and this role's rights on them.

use outbox_core::Finding;

use super::Doctor;
use super::or_ok;
use crate::database::names::Tables;
use crate::database::query::{mysql_schema, text};
use crate::database::session::Session;
use crate::driver::{DbError, DbErrorKind, Row};
use crate::migrate::check_schema;
use crate::tables::Setup;
use crate::{Dialect, Error, Outbox, Role};

const TABLES: [&str; 7] = ["", "_held", "_scheduled", "_history", "_settings", "_lanes", "_relays"];
const INDEXES: [&str; 5] = ["held_order", "held_heads", "held_due", "held_awaits", "scheduled_due"];

impl Doctor<'_> {
    pub(super) async fn examine_schema(&self) -> Result<Vec<Finding>, Error> {
        let Tables { dialect, name, .. } = &*self.database.tables;
        match check_schema(self.database).await {
            Err(Error::Schema(message)) => return Ok(vec![unusable(&message)]),
            Err(error) if is_denial(&error) => return Ok(vec![self.denied(&error).await?]),
            checked => checked?,
        }
        let tables =
            TABLES.map(|suffix| (name.bare(*dialect, suffix), name.exists(*dialect, suffix)));
        // MySQL has no partial indexes, and finds dead heads through another one.
        let dead = (*dialect != Dialect::MySql).then_some("held_dead");
        let indexes =
            Vec::from_iter(INDEXES.into_iter().chain(dead).map(|it| self.index_query(it)));
        let mut findings = Vec::new();
        for (part, exists) in tables.into_iter().chain(indexes) {
            if self.database.rows(exists).await?.is_empty() {
                findings.push(Finding::problem(
                    "schema",
                    format!("{part} is missing, or hidden from this role"),
                    format!(
                        "create it as `outbox migrate --print --dialect {dialect} --table {name}` does"
                    ),
                ));
            }
        }
        if findings.is_empty() {
            match Setup::of(self.database).check_setup().await {
                Err(Error::Schema(message)) => findings.push(unusable(&message)),
                // The check of the grants reports that.
                Err(error) if is_denial(&error) => {}
                checked => checked?,
            }
            findings.extend(self.examine_character_sets().await?);
        }
        Ok(or_ok(
            findings,
            "schema",
            format!("{name} has its tables and indexes, and is up to date"),
        ))
    }

    /// `ALTER TABLE … CONVERT TO`, as run on every table of a database, can narrow ours too.
    async fn examine_character_sets(&self) -> Result<Vec<Finding>, Error> {
        let Tables { dialect, name, .. } = &*self.database.tables;
        if *dialect != Dialect::MySql {
            return Ok(Vec::new());
        }
        let narrow = format!(
            "SELECT DISTINCT CONCAT('`', table_schema, '`.`', table_name, '`'), character_set_name \
             FROM information_schema.columns WHERE table_schema = {} AND table_name IN ({}) \
             AND character_set_name <> 'utf8mb4'",
            mysql_schema(name),
            table_names(|suffix| format!("'{}'", name.bare(*dialect, suffix)))
        );
        let finding = |row: &Row| {
            let (table, character_set) = (text(row, 0), text(row, 1));
            Finding::problem(
                "schema",
                format!(
                    "{table} stores text as {character_set}, which cannot hold every character"
                ),
                format!(
                    "ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4 \
                     /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */"
                ),
            )
        };
        Ok(self.database.rows(narrow).await?.iter().map(finding).collect())
    }

    /// An index's name, and a query that returns a row if it exists.
    fn index_query(&self, index: &str) -> (String, String) {
        let Tables { dialect, name, .. } = &*self.database.tables;
        if *dialect != Dialect::MySql {
            let suffix = format!("_{index}");
            return (name.bare(*dialect, &suffix), name.exists(*dialect, &suffix));
        }
        let table =
            name.bare(*dialect, if index.starts_with("held") { "_held" } else { "_scheduled" });
        let query = format!(
            "SELECT 1 FROM information_schema.statistics WHERE table_schema = {} \
             AND table_name = '{table}' AND index_name = '{index}'",
            mysql_schema(name)
        );
        (format!("the index {index} of {table}"), query)
    }

    pub(super) async fn examine_grants(&self) -> Result<Vec<Finding>, Error> {
        let tried = match Setup::of(self.database).check_access().await {
            Ok(()) => self.try_cleanup_rights().await,
            Err(error) => Err(error),
        };
        match tried {
            Ok(()) => Ok(vec![Finding::ok("grants", "this role can do all that a relay does")]),
            Err(error) if is_denial(&error) => Ok(vec![self.denied(&error).await?]),
            Err(error) => Err(error),
        }
    }

    /// A relay starts without these, and history then grows for ever.
    async fn try_cleanup_rights(&self) -> Result<(), Error> {
        let Tables { dialect, history, .. } = &*self.database.tables;
        let delete = format!("DELETE FROM {history} WHERE 1 = 0");
        Session::begin_with(&*self.database.pool, [delete]).await?.0.commit().await?;
        if *dialect != Dialect::Postgres {
            return Ok(());
        }
        // A truncation cannot be tried on no rows, so the catalogue is asked instead.
        let lacking = format!(
            "SELECT format('no TRUNCATE on %s', inhrelid::regclass) FROM pg_inherits \
             WHERE inhparent = '{history}'::regclass AND NOT has_table_privilege(inhrelid, 'TRUNCATE')"
        );
        match self.database.rows(lacking).await?.first() {
            Some(row) => Err(DbError::new(DbErrorKind::Denied, text(row, 0)).into()),
            None => Ok(()),
        }
    }

    async fn denied(&self, error: &Error) -> Result<Finding, Error> {
        let Tables { dialect, name, .. } = &*self.database.tables;
        let message = error.to_string();
        let (cause, advice) = message.rsplit_once("; ").unwrap_or((&message, ""));
        let fix = if cause.contains("row-level security") {
            advice.into()
        } else if *dialect == Dialect::Sqlite {
            "let this user write the database file and its directory".into()
        } else {
            let who = dialect.pick("SELECT current_user::text", "SELECT CURRENT_USER()", "");
            let (outbox, role) =
                (Outbox::in_table(&name.to_string())?, self.database.row(who).await?);
            outbox.grants_sql(*dialect, Role::Relay, &text(&role, 0))?.trim().replace('\n', " ")
        };
        Ok(Finding::problem(
            "grants",
            format!("this role lacks a right that a relay needs: {cause}"),
            fix,
        ))
    }
}

/// The finding for an [`Error::Schema`], whose text gives the cause and then the way out.
fn unusable(message: &str) -> Finding {
    let (seen, fix) = message.split_once("; ").unwrap_or((message, "migrate it"));
    Finding::problem("schema", seen, fix)
}

/// The names of the tables, as a list for `IN`.
pub(super) fn table_names(wrap: impl Fn(&str) -> String) -> String {
    TABLES.map(wrap).join(", ")
}

pub(super) fn is_denial(error: &Error) -> bool {
    matches!(error, Error::Database(cause) if cause.kind() == DbErrorKind::Denied)
}
