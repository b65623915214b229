//! `outbox held retry`. Its SQL is in `outbox-sql/src/operate/held/heads.sql`.

use anyhow::Result;

use super::selection::Selection;
use crate::commands::bulk::RETRY;
use crate::terminal::Consent;

/// Send heads again now, with a fresh allowance of attempts
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held retry --event-id evt_7f2c
  outbox held retry --state dead --cause 'too large' --yes")]
pub struct Retry {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

impl Retry {
    pub async fn run(self) -> Result<()> {
        let Self { selection, mut consent } = self;
        let filter = selection.explicit_filter("retry")?;
        let heads = selection.heads(&filter).await?;
        let matched = heads.count();
        // Retrying one event by name loses nothing and is no bulk action, so there is no question.
        consent.yes |= matched == 1 && filter.events.event_ids.len() == 1;
        RETRY.ask_and_run(heads.retry(), matched, &consent, selection.json).await
    }
}
