use std::time::Duration;

use anyhow::{Result, bail};
use outbox_sql::inbox::{InboxAdmin, ParkedFilter, ParkedState};
use outbox_sql::{Error, Job};

use super::Choice;
use crate::commands::bulk::{Action, DISCARD, RETRY};
use crate::database::promptly;
use crate::terminal::Consent;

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
        if choice.filter().state.is_some_and(|state| state != ParkedState::Parked) {
            bail!("only messages in the state `parked` can be retried; the others follow unaided");
        }
        let (job, matched) = Freeing::select(&choice, false).await?;
        consent.yes |= matched == 1 && choice.names_a_message();
        RETRY.carry_out(job, matched, &consent, choice.json).await
    }
}

impl Discard {
    pub async fn run(self) -> Result<()> {
        let (job, matched) = Freeing::select(&self.choice, true).await?;
        let action = Action { consequences: &[LOSS], ..DISCARD };
        action.carry_out(job, matched, &self.consent, self.choice.json).await
    }
}

/// The messages that matched when the operator was asked. One that is parked later is spared.
struct Freeing {
    admin: InboxAdmin,
    filter: ParkedFilter,
    discard: bool,
    numbers: Vec<i64>,
    done: u64,
}

impl Freeing {
    async fn select(choice: &Choice, discard: bool) -> Result<(Self, u64)> {
        let (mut filter, action) = (choice.filter(), if discard { DISCARD } else { RETRY });
        choice.kinds.require_choice(filter == ParkedFilter::default(), action.verb)?;
        if !(discard && choice.names_a_message()) {
            // The others would be handled in the end, and `--all` must not lose them.
            filter.state.get_or_insert(ParkedState::Parked);
        }
        let (admin, mut numbers) = (choice.admin()?, Vec::new());
        loop {
            let after = numbers.last().copied().unwrap_or(0);
            let page = promptly(admin.list(&filter, after, usize::MAX)).await?;
            if page.is_empty() {
                let matched = numbers.len() as u64;
                return Ok((Self { admin, filter, discard, numbers, done: 0 }, matched));
            }
            numbers.extend(page.iter().map(|message| message.number));
        }
    }
}

impl Job for Freeing {
    /// Newest first: discarding a head releases the next message, which a running consumer could
    /// apply before its turn to be discarded.
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Some(number) = self.numbers.pop() else { return Ok(None) };
        let one = ParkedFilter { number: Some(number), ..self.filter.clone() };
        self.done += match self.discard {
            true => self.admin.discard(&one).await?,
            false => self.admin.retry(&one).await?,
        };
        Ok(Some(Duration::ZERO))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
