//! Freeing held aggregates: an operator makes a head due, or discards it.

use std::time::Duration;

use super::HeldFilter;
use crate::selection::Selection;
use crate::session::{Session, first_column};
use crate::store::held::IS_HEAD;
use crate::tables::Tables;
use crate::{Error, SqlStore};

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
    store: SqlStore,
    condition: String,
    ids: Vec<i64>,
}

impl SqlStore {
    /// Selects the heads that match.
    pub async fn heads(&self, filter: &HeldFilter) -> Result<Heads, Error> {
        let ids = self.head_ids(filter, usize::MAX).await?;
        let condition = format!("{IS_HEAD} AND {}", filter.condition(self.dialect()));
        Ok(Heads { store: self.clone(), condition, ids })
    }

    /// [Retries](Heads::retry) the head with this event id, and returns how many there were.
    pub async fn retry(&self, event_id: &str) -> Result<u64, Error> {
        self.heads(&HeldFilter::id(event_id)).await?.retry(|_| async {}).await
    }

    /// [Discards](Heads::discard) the head with this event id, and returns how many there were.
    pub async fn discard(&self, event_id: &str, reason: &str) -> Result<u64, Error> {
        self.heads(&HeldFilter::id(event_id)).await?.discard(reason, |_| async {}).await
    }
}

impl Heads {
    /// How many were selected.
    pub fn count(&self) -> u64 {
        self.ids.len() as u64
    }

    /// Makes each due at once, with a fresh allowance of attempts, and counts them.
    ///
    /// It works in short transactions, and calls `sleep` between them to give relays and writers
    /// their turn: pass `tokio::time::sleep`. After an error the earlier batches stay done.
    pub async fn retry<F: Future>(self, sleep: impl Fn(Duration) -> F) -> Result<u64, Error> {
        self.free(None, sleep).await
    }

    /// Moves each to history unsent, with the reason, and counts them. Its aggregate goes on
    /// without it, so consumers see a gap. A head that is not dead may already be on its way to
    /// the broker. `sleep` is as for [`retry`](Self::retry).
    pub async fn discard<F: Future>(
        self,
        reason: &str,
        sleep: impl Fn(Duration) -> F,
    ) -> Result<u64, Error> {
        if reason.trim().is_empty() {
            return Err(Error::InvalidSetting(
                "discarding needs a reason; say why, for whoever reads the history".into(),
            ));
        }
        self.free(Some(reason), sleep).await
    }

    async fn free<F: Future>(
        mut self,
        discard_for: Option<&str>,
        sleep: impl Fn(Duration) -> F,
    ) -> Result<u64, Error> {
        let mut freed = 0;
        while !self.ids.is_empty() {
            let (mut session, _) = self.store.lock_all_lanes().await?;
            let locked_at = std::time::Instant::now();
            let heads = self.next_batch(&mut session).await?;
            let retrying = "state = 'retrying', rejections = 0";
            freed += match discard_for {
                None => self.store.make_due(&mut session, &heads, retrying).await?,
                reason => self.store.discard_heads(&mut session, &heads, reason).await?,
            };
            session.commit().await?;
            if !self.ids.is_empty() {
                // SQLite's lock has no queue: taken again at once, it would starve the others.
                sleep(2 * locked_at.elapsed()).await;
            }
        }
        Ok(freed)
    }

    /// Takes the next ids that still match. Under the lock, no relay can change that.
    async fn next_batch(&mut self, session: &mut Session) -> Result<Vec<i64>, Error> {
        let Tables { dialect, held, .. } = &*self.store.tables;
        let batch = self.ids.split_off(self.ids.len().saturating_sub(HEADS_IN_A_BATCH));
        let matching = Selection::by_id(*dialect, held, &batch).and(&self.condition);
        let rows = matching.select(session, "o.id, o.size_bytes").await?;
        let fitting = leading(rows.iter().map(|row| row.int(1).unwrap_or(0)), BYTES_IN_A_BATCH);
        self.ids.extend(first_column(&rows[fitting..]));
        Ok(first_column(&rows[..fitting]))
    }
}

/// How many of the first `sizes` fit in `bytes`. The last may run over, so one always does.
pub(super) fn leading(sizes: impl Iterator<Item = i64>, bytes: i64) -> usize {
    let before = sizes.scan(0, |used, size| Some(std::mem::replace(used, *used + size)));
    before.take_while(|used| *used < bytes).count()
}
