//! Whether row ids still rise in the order in which events are written.

use outbox_core::Finding;

use super::findings::or_ok;
use crate::Error;
use crate::database::Database;
use crate::database::rows::Rows;
use crate::tables::Sequence;

pub(super) const CHECK: &str = "sequence";

pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    let tables = &database.tables;
    let mut findings = Vec::new();
    let disordered = database.rows(tables.disordered_sequence_query()).await?;
    if disordered.optional::<Option<i64>>()?.flatten().is_some() {
        findings.push(Finding::problem(
            CHECK,
            "the sequence caches ids, counts down or cycles, which would reorder events",
            tables.ordering_the_sequence(),
        ));
    }
    let ids = Sequence::of(database).read_ids().await?;
    if let Some(id) = ids.reused_to {
        let seen = format!(
            "the sequence was set back and has given out ids up to {id} a second time, so relays \
             stop rather than send new events before older ones"
        );
        findings.push(Finding::problem(CHECK, seen, tables.renumbering(&ids)));
    } else if ids.last_given < ids.highest {
        let seen = format!(
            "the last id handed out is {}, but an undelivered event has id {}, so the next event \
             will stop the relays; a restore or TRUNCATE can do this",
            ids.last_given, ids.highest
        );
        findings.push(Finding::problem(CHECK, seen, tables.renumbering(&ids)));
    }
    Ok(or_ok(findings, CHECK, "ids rise in the order in which events are written"))
}
