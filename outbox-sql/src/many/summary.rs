//! The backlogs of many outboxes, at a cost that depends on how many of them have one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_core::StoreError;

use super::SqlStores;
use super::questions::Inspection;
use super::together::Member;
use crate::{Count, Error, Status};

/// How long the counts of an outbox are kept while no relay has anything to do for it.
const AT_REST: Duration = Duration::from_secs(30);

/// The figures of an outbox's [`Status`], whose fields say what they mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Events that wait only for a relay.
    pub pending: Count,
    /// Events that are being retried, or wait behind another.
    pub held: Count,
    /// Events that wait for an operator.
    pub dead: Count,
    /// Events whose `deliver_at` is ahead.
    pub scheduled: Count,
    /// How long the oldest undelivered event has been due, if any is.
    pub oldest_undelivered: Option<Duration>,
    /// Whether publishing is paused.
    pub paused: bool,
    /// How many relays are alive.
    pub relays: usize,
    /// How many lanes need an owner and have none.
    pub lanes_unowned: usize,
}

impl Summary {
    pub(crate) fn of(status: &Status) -> Self {
        let Status { pending, held, dead, scheduled, oldest_undelivered, .. } = *status;
        Self {
            pending,
            held,
            dead,
            scheduled,
            oldest_undelivered,
            paused: status.settings.paused,
            relays: status.relays.len(),
            lanes_unowned: status.owners.iter().filter(|owner| owner.is_none()).count(),
        }
    }

    /// The four counts, each with the name of its state.
    pub fn counts(&self) -> [(&'static str, Count); 4] {
        let Self { pending, held, dead, scheduled, .. } = *self;
        [("pending", pending), ("held", held), ("dead", dead), ("scheduled", scheduled)]
    }
}

/// Follows the backlogs of many outboxes. Only those that have undelivered events are counted one
/// by one, and those whose events are all dead or scheduled only every 30 seconds.
#[derive(Debug)]
pub struct SummaryWatch {
    stores: SqlStores,
    at_rest: BTreeMap<Arc<str>, (Instant, Summary)>,
}

impl SummaryWatch {
    pub(super) fn new(stores: SqlStores) -> Self {
        Self { stores, at_rest: BTreeMap::new() }
    }

    /// Each outbox's summary by its name, or why it has none. It fails only if the database does.
    pub async fn look(&mut self) -> Result<BTreeMap<Arc<str>, Result<Summary, StoreError>>, Error> {
        let found = self.stores.find().await?.into_iter();
        let mut summaries =
            BTreeMap::from_iter(found.filter_map(|it| Some((it.name, Err(it.store.err()?)))));
        self.at_rest.retain(|_, (since, _)| since.elapsed() < AT_REST);
        for (member, inspection) in self.stores.inspect().await? {
            let summary = match inspection {
                Ok(inspection) => self.summarise(&member, inspection).await,
                Err(error) => Err(error),
            };
            summaries.insert(member.name.clone(), summary);
        }
        Ok(summaries)
    }

    async fn summarise(
        &mut self,
        member: &Member,
        seen: Inspection,
    ) -> Result<Summary, StoreError> {
        let Inspection { survey, is_paused, has_pending, is_empty } = seen;
        let is_due = survey.next_scheduled == Some(Duration::ZERO);
        let has_work = has_pending || survey.has_held_work || is_due;
        let kept = self.at_rest.remove(&member.name).filter(|_| !has_work);
        let (since, mut summary) = match kept {
            _ if is_empty => (Instant::now(), Summary::default()),
            Some(kept) => kept,
            None => (Instant::now(), Summary::of(&member.store.status().await?)),
        };
        if !has_work && !is_empty {
            self.at_rest.insert(member.name.clone(), (since, summary));
        }
        if !has_work || is_paused {
            summary.lanes_unowned = 0;
        }
        Ok(Summary { paused: is_paused, relays: survey.relays.len(), ..summary })
    }
}
