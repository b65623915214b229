//! Freeing held aggregates: an operator makes a head due, or discards it.

use std::time::{Duration, Instant};

use super::HeldEvents;
use super::HeldFilter;
use super::StoredSettings;
use crate::Error;
use crate::database::Database;
use crate::database::names::Tables;
use crate::database::selection::Selection;
use crate::database::session::first_column;
use crate::job::Job;
use crate::job::leading;
use crate::tables::HeldTable;
use crate::tables::held::IS_HEAD;

/// Every lane waits while an operator's transaction lasts, so each does only this much.
const HEADS_IN_A_BATCH: usize = 200;
const BYTES_IN_A_BATCH: i64 = 4 << 20;

/// The heads that matched a filter at one moment, to be counted and then acted on.
///
/// An event that becomes a head later is never among them, so discarding cannot run on down an
/// aggregate. A head that has stopped matching by the time of the action is left alone.
#[derive(Debug)]
#[must_use = "selecting heads changes nothing"]
pub struct Heads {
    database: Database,
    condition: String,
    ids: Vec<i64>,
}

/// The [`Job`] of retrying or discarding [`Heads`].
#[derive(Debug)]
#[must_use = "nothing is freed until it is run"]
pub struct Freeing {
    heads: Heads,
    discard_for: Option<String>,
    done: u64,
}

impl HeldEvents<'_> {
    pub(crate) async fn heads(&self, filter: &HeldFilter) -> Result<Heads, Error> {
        let ids = self.head_ids(filter, usize::MAX).await?;
        let condition = format!("{IS_HEAD} AND {}", filter.condition(self.database.dialect()));
        Ok(Heads { database: self.database.clone(), condition, ids })
    }

    pub(crate) async fn retry(&self, event_id: &str) -> Result<u64, Error> {
        self.heads(&HeldFilter::id(event_id)).await?.retry().run(|_| async {}).await
    }

    pub(crate) async fn discard(&self, event_id: &str, reason: &str) -> Result<u64, Error> {
        self.heads(&HeldFilter::id(event_id)).await?.discard(reason)?.run(|_| async {}).await
    }
}

impl Heads {
    /// How many were selected.
    pub fn count(&self) -> u64 {
        self.ids.len() as u64
    }

    /// The job of making each due at once, with a fresh allowance of attempts.
    pub fn retry(self) -> Freeing {
        Freeing { heads: self, discard_for: None, done: 0 }
    }

    /// The job of moving each to history unsent, with the reason. Its aggregate goes on without
    /// it, so consumers see a gap. A head that is not dead may already be on its way to the broker.
    pub fn discard(self, reason: &str) -> Result<Freeing, Error> {
        if reason.trim().is_empty() {
            return Err(Error::InvalidSetting(
                "discarding needs a reason; say why, for whoever reads the history".into(),
            ));
        }
        Ok(Freeing { heads: self, discard_for: Some(reason.into()), done: 0 })
    }
}

impl Job for Freeing {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Heads { database, condition, ids } = &mut self.heads;
        if ids.is_empty() {
            return Ok(None);
        }
        let Tables { dialect, held, .. } = &*database.tables;
        let (mut session, _) = StoredSettings::of(database).lock_all_lanes().await?;
        let (locked_at, start) = (Instant::now(), ids.len().saturating_sub(HEADS_IN_A_BATCH));
        // Under the lock, no relay can settle a head between this check and our change.
        let matching = Selection::by_id(*dialect, held, &ids[start..]).and(condition);
        let rows = matching.select(&mut session, "o.id, o.size_bytes").await?;
        let sizes = rows.iter().map(|row| row.int(1).unwrap_or(0));
        let (batch, left) = rows.split_at(leading(sizes, BYTES_IN_A_BATCH));
        let (batch, retrying) = (first_column(batch), "state = 'retrying', rejections = 0");
        let freed = match self.discard_for.as_deref() {
            None => HeldTable::of(database).make_due(&mut session, &batch, retrying).await?,
            reason => HeldTable::of(database).discard_heads(&mut session, &batch, reason).await?,
        };
        if freed < batch.len() as u64 {
            return Err(Error::Schema(format!(
                "the database left some heads unchanged, with no error; drop the trigger or rule \
                 on {held} that prevents the change"
            )));
        }
        session.commit().await?;
        self.done += freed;
        ids.splice(start.., first_column(left));
        // SQLite's lock has no queue: taken again at once, it would starve relays and writers.
        Ok((!ids.is_empty()).then(|| 2 * locked_at.elapsed()))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
