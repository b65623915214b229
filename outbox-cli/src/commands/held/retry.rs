//! `outbox held retry`. Its SQL is in `outbox-sql/src/operate/held/heads.sql`.

use anyhow::Result;
use outbox_sql::HeldFilter;

use super::many::Selected;
use super::selection::Selection;
use crate::commands::bulk::RETRY;
use crate::targets::Targets;
use crate::terminal::Consent;

/// Send heads again now, with a fresh allowance of attempts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held retry --event-id evt_7f2c
  outbox held retry --state dead --cause 'too large' --yes")]
pub struct Retry {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

impl Retry {
    pub async fn run(self) -> Result<()> {
        let filter = self.selection.explicit_filter("retry")?;
        let heads = self.selection.heads(&filter).await?;
        let matched = heads.count();
        let consent = self.consent_for(matched, &filter);
        RETRY.ask_and_run(heads.retry(), matched, &consent, self.selection.json).await
    }

    pub async fn run_on_many(&self, targets: Targets) -> Result<()> {
        let filter = self.selection.explicit_filter("retry")?;
        let heads = Selected::among(targets, &filter).await?;
        let consent = self.consent_for(heads.count(), &filter);
        heads.ask_and_run(&RETRY, |heads| Ok(heads.retry()), &consent, self.selection.json).await
    }

    /// Retrying one event by name loses nothing and is no bulk action, so there is no question.
    fn consent_for(&self, matched: u64, filter: &HeldFilter) -> Consent {
        let is_one_by_name = matched == 1 && filter.events.event_ids.len() == 1;
        Consent { yes: self.consent.yes || is_one_by_name, ..self.consent }
    }
}
