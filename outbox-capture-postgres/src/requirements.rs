//! What log capture needs of the server, and what to run if it is missing.

use outbox_core::StoreError;
use outbox_url::PostgresUrl;

use crate::connection::{APPLICATION_NAME, Connection, quote};

pub(crate) struct Requirements {
    /// Quoted, and qualified if it was given so.
    table: String,
    suggested_publication: String,
}

impl Requirements {
    pub fn new(table: &str, url: &PostgresUrl) -> Self {
        fn parts(table: &str) -> Vec<&str> {
            table.trim().split('.').map(|part| part.trim_matches('"')).collect()
        }
        let qualified = url.qualify(table);
        // Prisma writes `schema=public` into every URL, which must not rename the publication.
        let named_after = if url.schema.as_deref() == Some("public") { table } else { &qualified };
        Self {
            table: Vec::from_iter(parts(&qualified).into_iter().map(quote)).join("."),
            suggested_publication: format!("{}_capture", parts(named_after).join("_"))
                .chars()
                .take(63)
                .collect(),
        }
    }

    /// Returns the publication to follow. Given a `slot`, that must still be streaming.
    pub async fn check(
        &self,
        connection: &mut Connection,
        slot: Option<&str>,
    ) -> Result<String, StoreError> {
        let Self { table, suggested_publication } = self;
        let (name, table_text) = (literal(suggested_publication), literal(table));
        let sql = format!(
            "SELECT current_setting('wal_level'), current_setting('synchronous_standby_names'), \
             current_setting('server_version_num')::int >= 150000, to_regclass({table_text}) IS NOT NULL, \
             (SELECT pubname FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid \
              WHERE pubname = {name} AND pubinsert AND prrelid = to_regclass({table_text})), \
             (SELECT active FROM pg_replication_slots WHERE slot_name = {}), \
             (SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::int",
            literal(slot.unwrap_or_default())
        );
        let [wal_level, standbys, has_column_lists, exists, publication, streaming, slot_free] =
            connection.query(&sql).await?;

        if exists != "t" {
            let missing = format!("log capture finds no table {table}; run `outbox migrate`");
            return Err(StoreError::Misconfigured(missing));
        }
        let mut fixes = Vec::new();
        if wal_level != "logical" {
            fixes
                .push("run `ALTER SYSTEM SET wal_level = logical` and restart Postgres".to_owned());
        }
        if publication.is_empty() {
            // Only the fact of a commit matters, so payloads need not cross the network twice.
            let columns = if has_column_lists == "t" { " (id)" } else { "" };
            fixes.push(format!(
                "run `CREATE PUBLICATION {} FOR TABLE {table}{columns} WITH (publish = 'insert')`",
                quote(suggested_publication)
            ));
        }
        if slot.is_none() && slot_free != "t" {
            fixes.push(
                "raise max_replication_slots, as each relay takes one, and restart Postgres".into(),
            );
        }
        if could_be_synchronous(&standbys) {
            fixes.push(
                "list the standbys by name in synchronous_standby_names, or commits could come to wait for this relay"
                    .into(),
            );
        }
        if !fixes.is_empty() {
            let fixes = fixes.join("; ");
            return Err(StoreError::Misconfigured(format!("log capture is not set up: {fixes}")));
        }
        match slot {
            Some(_) if streaming != "t" => {
                Err(StoreError::Unavailable("the server has ended the stream".into()))
            }
            _ => Ok(publication),
        }
    }
}

fn could_be_synchronous(standby_names: &str) -> bool {
    let mut names = standby_names.split([',', '(', ')', '"', ' ', '\t', '\n']);
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION_NAME))
}

/// Replication connections take no parameters.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
