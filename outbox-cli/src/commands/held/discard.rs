//! `outbox held discard`. Its SQL is in `outbox-sql/src/operate/held/heads.sql`.

use anyhow::{Result, bail};
use outbox_sql::{Heads, HeldFilter, HeldState};

use super::many::Selected;
use super::selection::Selection;
use crate::commands::bulk::{Action, DISCARD};
use crate::targets::Targets;
use crate::terminal::Consent;

const GAP: &str = "A discarded event is not published. The events behind it go on without it, \
    so consumers will see a gap in its aggregate's order.";
const KEPT: &str = "It stays in history with your reason. `outbox replay --discarded` can still \
    send it, out of order.";
const ACTION: Action = Action { consequences: &[GAP, KEPT], ..DISCARD };

/// Give up on heads, so that their aggregates go on without them
#[derive(clap::Args)]
#[command(after_help = "\
Only dead heads are discarded, unless you name the event or pass --state.

Example:
  outbox held discard --event-id evt_7f2c --reason 'sent by hand'")]
pub struct Discard {
    #[command(flatten)]
    pub selection: Selection,
    /// Why; it is kept with the event in history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Discard {
    pub async fn run(self) -> Result<()> {
        let (filter, reason) = self.request()?;
        let heads = self.selection.heads(&filter).await?;
        let matched = heads.count();
        ACTION
            .ask_and_run(heads.discard(reason)?, matched, &self.consent, self.selection.json)
            .await
    }

    pub async fn run_on_many(&self, targets: Targets) -> Result<()> {
        let (filter, reason) = self.request()?;
        let heads = Selected::among(targets, &filter).await?;
        let discard = |heads: Heads| Ok(heads.discard(reason)?);
        heads.ask_and_run(&ACTION, discard, &self.consent, self.selection.json).await
    }

    /// Which heads, and why.
    fn request(&self) -> Result<(HeldFilter, &str)> {
        let mut filter = self.selection.explicit_filter("discard")?;
        let Some(reason) = self.reason.as_deref().or(self.consent.dry_run.then_some("a dry run"))
        else {
            bail!("discarding needs a reason; pass --reason TEXT, for whoever reads the history");
        };
        if filter.events.event_ids.is_empty() {
            // The other heads would be delivered in the end, and `--all` must not lose them.
            filter.state.get_or_insert(HeldState::Dead);
        }
        Ok((filter, reason))
    }
}
