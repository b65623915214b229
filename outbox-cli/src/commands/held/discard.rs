//! `outbox held discard`. Its SQL is in `outbox-sql/src/operate/held/heads.sql`.

use anyhow::{Result, bail};
use outbox_sql::HeldState;

use super::selection::Selection;
use crate::commands::bulk::{Action, DISCARD};
use crate::terminal::Consent;

const GAP: &str = "A discarded event is not published. The events behind it go on without it, \
    so consumers will see a gap in its aggregate's order.";
const KEPT: &str = "It stays in history with your reason. `outbox replay --discarded` can still \
    send it, out of order.";

/// Give up on heads, so that their aggregates go on without them
#[derive(clap::Args)]
#[command(after_help = "\
Only dead heads are discarded, unless you name the event or pass --state.

Example:
  outbox held discard --event-id evt_7f2c --reason 'sent by hand'")]
pub struct Discard {
    #[command(flatten)]
    selection: Selection,
    /// Why; it is kept with the event in history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Discard {
    pub async fn run(self) -> Result<()> {
        let Self { selection, reason, consent } = self;
        let mut filter = selection.explicit_filter("discard")?;
        let Some(reason) = reason.or(consent.dry_run.then(|| "a dry run".into())) else {
            bail!("discarding needs a reason; pass --reason TEXT, for whoever reads the history");
        };
        if filter.events.event_ids.is_empty() {
            // The other heads would be delivered in the end, and `--all` must not lose them.
            filter.state.get_or_insert(HeldState::Dead);
        }
        let heads = selection.heads(&filter).await?;
        let matched = heads.count();
        let action = Action { consequences: &[GAP, KEPT], ..DISCARD };
        action.ask_and_run(heads.discard(&reason)?, matched, &consent, selection.json).await
    }
}
