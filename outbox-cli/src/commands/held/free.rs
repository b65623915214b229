use anyhow::{Result, bail};
use outbox_sql::{Heads, HeldFilter, HeldState};

use super::Choice;
use super::look::not_held;
use crate::commands::bulk::{Action, DISCARD, RETRY};
use crate::database::promptly;
use crate::terminal::Consent;

const GAP: &str = "A discarded event is not published. The events behind it go on without it, \
    so consumers will see a gap in its aggregate's order.";
const KEPT: &str = "It stays in history with your reason. `outbox replay --discarded` can still \
    send it, out of order.";

/// Send heads again now, with a fresh allowance of attempts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held retry --event-id evt_7f2c
  outbox held retry --state dead --cause 'too large' --yes")]
pub struct Retry {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    consent: Consent,
}

/// Give up on heads, so that their aggregates go on without them
#[derive(clap::Args)]
#[command(after_help = "\
Only dead heads are discarded, unless you name the event or pass --state.

Example:
  outbox held discard --event-id evt_7f2c --reason 'sent by hand'")]
pub struct Discard {
    #[command(flatten)]
    choice: Choice,
    /// Why; it is kept with the event in history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Retry {
    pub async fn run(self) -> Result<()> {
        let Self { choice, mut consent } = self;
        let filter = narrowed(&choice, "retry")?;
        let heads = select(&choice, &filter).await?;
        let matched = heads.count();
        // One event, by name, is neither a loss nor a bulk action.
        consent.yes |= matched == 1 && filter.events.event_ids.len() == 1;
        RETRY.carry_out(heads.retry(), matched, &consent, choice.json).await
    }
}

impl Discard {
    pub async fn run(self) -> Result<()> {
        let Self { choice, reason, consent } = self;
        let mut filter = narrowed(&choice, "discard")?;
        let Some(reason) = reason.or(consent.dry_run.then(|| "a dry run".into())) else {
            bail!("discarding needs a reason; pass --reason TEXT, for whoever reads the history");
        };
        if filter.events.event_ids.is_empty() {
            // The other heads would be delivered in the end, and `--all` must not lose them.
            filter.state.get_or_insert(HeldState::Dead);
        }
        let heads = select(&choice, &filter).await?;
        let (matched, action) = (heads.count(), Action { consequences: &[GAP, KEPT], ..DISCARD });
        action.carry_out(heads.discard(&reason)?, matched, &consent, choice.json).await
    }
}

fn narrowed(choice: &Choice, verb: &str) -> Result<HeldFilter> {
    let filter = choice.filter();
    choice.filters.kinds.require_choice(filter == HeldFilter::default(), verb).map(|()| filter)
}

/// Selects the heads. If any event that was named is not among them, it fails and says why.
async fn select(choice: &Choice, filter: &HeldFilter) -> Result<Heads> {
    let store = choice.database.store()?;
    let mut named = filter.clone();
    for id in std::mem::take(&mut named.events.event_ids) {
        named.events.event_ids = vec![id.clone()];
        if promptly(store.heads(&named)).await?.count() > 0 {
            continue;
        }
        match promptly(store.held_queue(&id, 1)).await?.pop() {
            None => return Err(not_held(&id)),
            Some(head) if head.event_id == id => bail!("{id:?} does not match the other filters"),
            Some(head) => bail!(
                "{id:?} only waits behind {:?}, which must be retried or discarded first",
                head.event_id
            ),
        }
    }
    promptly(store.heads(filter)).await
}
