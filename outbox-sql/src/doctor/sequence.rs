//! Whether row ids still rise in the order in which events are written.

use outbox_core::Finding;

use super::Doctor;
use super::or_ok;
use crate::Error;
use crate::database::session::scalar;
use crate::tables::Sequence;

const CHECK: &str = "sequence";

impl Doctor<'_> {
    pub(super) async fn examine_sequence(&self) -> Result<Vec<Finding>, Error> {
        let (tables, mut findings) = (&*self.database.tables, Vec::new());
        if scalar(&self.database.rows(tables.disordered_sequence_query()).await?).is_some() {
            findings.push(Finding::problem(
                CHECK,
                "the sequence caches ids, counts down or cycles, which would reorder events",
                tables.ordering_the_sequence(),
            ));
        }
        let ids = Sequence::of(self.database).read_ids().await?;
        let (last, highest) = (ids.last_given, ids.highest);
        let seen = match ids.reused_to {
            Some(id) => Some(format!(
                "the sequence was set back and has given out ids up to {id} a second time, so \
                 relays stop rather than send new events before older ones"
            )),
            None => (last < highest).then(|| {
                format!(
                    "the last id handed out is {last}, but an undelivered event has id {highest}, \
                     so the next event will stop the relays; a restore or TRUNCATE can do this"
                )
            }),
        };
        findings.extend(seen.map(|seen| Finding::problem(CHECK, seen, tables.renumbering(&ids))));
        Ok(or_ok(findings, CHECK, "ids rise in the order in which events are written"))
    }
}
