use anyhow::{Result, bail};
use outbox_sql::inbox::{ParkedFilter, ParkedState};

use super::Choice;
use crate::commands::bulk::report;
use crate::database::promptly;
use crate::terminal::{Consent, counted};

const LOSS: &str = "A discarded message is deleted and never handled, nor is a later copy of it. \
    The messages behind it go on without it.";

/// Have a running consumer try parked messages again, and then those behind them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox inbox retry --event-id evt_7f2c
  outbox inbox retry --consumer billing --yes")]
pub struct Retry {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    consent: Consent,
}

/// Give up on parked messages, so that their aggregates go on without them
#[derive(clap::Args)]
#[command(after_help = "\
Messages that only wait behind another are kept, unless you name one or pass --state.

Example:
  outbox inbox discard --number 17")]
pub struct Discard {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    consent: Consent,
}

impl Retry {
    pub async fn run(self) -> Result<()> {
        let Self { choice, mut consent } = self;
        let (admin, mut filter) = (choice.admin()?, narrowed(&choice, "retry")?);
        if *filter.state.get_or_insert(ParkedState::Parked) != ParkedState::Parked {
            bail!("only messages in the state `parked` can be retried; the others follow unaided");
        }
        let matched = promptly(admin.count(&filter)).await?;
        consent.yes |= matched == 1 && choice.names_a_message();
        let done = match matched > 0
            && consent.allows(&format!("retry {}", counted(matched, "event")), &[])?
        {
            true => Some(admin.retry(&filter).await?),
            false => None,
        };
        Ok(report(choice.json, "retried", matched, done)?)
    }
}

impl Discard {
    pub async fn run(self) -> Result<()> {
        let Self { choice, consent } = self;
        let (admin, mut filter) = (choice.admin()?, narrowed(&choice, "discard")?);
        if !choice.names_a_message() {
            // The others would be handled in the end, and `--all` must not lose them.
            filter.state.get_or_insert(ParkedState::Parked);
        }
        let matched = promptly(admin.count(&filter)).await?;
        let done = match matched > 0
            && consent.allows(&format!("discard {}", counted(matched, "event")), &[LOSS])?
        {
            true => Some(admin.discard(&filter).await?),
            false => None,
        };
        Ok(report(choice.json, "discarded", matched, done)?)
    }
}

fn narrowed(choice: &Choice, verb: &str) -> Result<ParkedFilter> {
    let filter = choice.filter();
    if !choice.all && filter == ParkedFilter::default() {
        bail!("say what to {verb}: pass --number, a filter such as --consumer, or --all");
    }
    Ok(filter)
}
