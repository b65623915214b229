//! `outbox inbox retry` and `discard`.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, bail};
use outbox_sql::inbox::{InboxAdmin, ParkedFilter, ParkedState};
use outbox_sql::{Error, Job};

use super::selection::Selection;
use crate::commands::bulk::{Action, DISCARD, RETRY};
use crate::database::promptly;
use crate::terminal::{Consent, counted, print_note};

const LOSS: &str = "A discarded message is deleted and never handled, nor is a later copy of it. \
    The messages behind it go on without it.";
const LOSS_OF_UNHANDLED: &str =
    "This includes messages that are kept because their type has no handler.";
const DISORDER: &str = "Messages that are unhandled or too old are applied out of order: later \
    events of their aggregates may have been applied already.";
const REPEAT: &str =
    "A message that is too old may have had its effect, and will then have it twice.";

/// Few enough for a step's deadline, even over a slow link.
const KEPT_IN_A_STEP: usize = 50;

/// Have a running consumer try parked messages again, and then those behind them
#[derive(clap::Args)]
#[command(after_help = "\
Messages that are unhandled or too old are applied out of order. Those that are too old are left
alone, unless you name one or pass --state too-old.

Examples:
  outbox inbox retry --event-id evt_7f2c
  outbox inbox retry --state unhandled --type order.refunded
  outbox inbox retry --consumer billing --yes")]
pub struct Retry {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

/// Give up on parked messages, so that their aggregates go on without them
#[derive(clap::Args)]
#[command(after_help = "\
Messages that only wait behind another are kept, unless you name one or pass --state.

Examples:
  outbox inbox discard --number 17
  outbox inbox discard --consumer billing --state too-old")]
pub struct Discard {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    consent: Consent,
}

impl Retry {
    pub async fn run(self) -> Result<()> {
        let Self { selection, mut consent } = self;
        let filter = selection.filter();
        if let Some(state) = filter.state.filter(|state| !filter.retries(*state)) {
            bail!(
                "a message in the state `{state}` needs no retry; a running consumer will get to it"
            );
        }
        let job = ChangeJob::select(&selection, Change::Retry).await?;
        if job.too_old_left > 0 {
            let left = counted(job.too_old_left, "event");
            print_note(format!(
                "Leaving {left} as too old. To retry those, pass --state too-old."
            ))?;
        }
        let mut consequences = Vec::new();
        if job.has_unhandled || job.has_too_old {
            consequences.push(DISORDER);
        }
        if job.has_too_old {
            consequences.push(REPEAT);
        }
        let matched = job.numbers.len() as u64;
        // Naming one message is consent enough, unless retrying it could repeat its effect.
        let names_the_only_match = matched == 1 && filter.names_a_message();
        consent.yes |= names_the_only_match && !job.has_too_old;
        let action = Action { consequences: &consequences, ..RETRY };
        action.ask_and_run(job, matched, &consent, selection.json).await
    }
}

impl Discard {
    pub async fn run(self) -> Result<()> {
        let job = ChangeJob::select(&self.selection, Change::Discard).await?;
        let consequences: &[&str] =
            if job.has_unhandled { &[LOSS, LOSS_OF_UNHANDLED] } else { &[LOSS] };
        let action = Action { consequences, ..DISCARD };
        let matched = job.numbers.len() as u64;
        action.ask_and_run(job, matched, &self.consent, self.selection.json).await
    }
}

#[derive(Clone, Copy)]
enum Change {
    Retry,
    Discard,
}

impl Change {
    fn applies_to(self, state: ParkedState, filter: &ParkedFilter) -> bool {
        match (self, state) {
            (Self::Retry, _) => filter.retries(state),
            // These would be handled in the end, and `--all` must not lose them.
            (Self::Discard, ParkedState::Retrying | ParkedState::Waiting) => {
                filter.state.is_some() || filter.names_a_message()
            }
            (Self::Discard, _) => true,
        }
    }
}

/// The messages that matched when the operator was asked. One that is parked later is spared, and
/// so is one that has been retried since.
struct ChangeJob {
    admin: InboxAdmin,
    change: Change,
    /// Oldest first, each with the state that it must still be in.
    numbers: VecDeque<(i64, Option<ParkedState>)>,
    has_unhandled: bool,
    has_too_old: bool,
    /// How many matched the filter but are left alone because they are too old.
    too_old_left: u64,
    done: u64,
}

impl ChangeJob {
    async fn select(selection: &Selection, change: Change) -> Result<Self> {
        let filter = selection.filter();
        let (verb, in_any_state) = match change {
            Change::Retry => (RETRY.verb, false),
            Change::Discard => (DISCARD.verb, filter.names_a_message() && filter.state.is_none()),
        };
        selection.common.require_choice(filter == ParkedFilter::default(), verb)?;
        let mut job = Self {
            admin: selection.admin()?,
            change,
            numbers: VecDeque::new(),
            has_unhandled: false,
            has_too_old: false,
            too_old_left: 0,
            done: 0,
        };
        let mut after = 0;
        loop {
            let page = promptly(job.admin.list(&filter, after, usize::MAX)).await?;
            let Some(last) = page.last() else { return Ok(job) };
            after = last.number;
            for message in &page {
                let is_too_old = message.state == ParkedState::TooOld;
                if change.applies_to(message.state, &filter) {
                    let required_state = (!in_any_state).then_some(message.state);
                    job.numbers.push_back((message.number, required_state));
                    job.has_unhandled |= message.state == ParkedState::Unhandled;
                    job.has_too_old |= is_too_old;
                } else {
                    job.too_old_left += u64::from(is_too_old);
                }
            }
        }
    }
}

impl Job for ChangeJob {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let in_state = |state| ParkedFilter { state, ..ParkedFilter::default() };
        self.done += match self.change {
            Change::Retry => {
                let Some((number, state)) = self.numbers.pop_front() else { return Ok(None) };
                self.admin.retry(&ParkedFilter { number: Some(number), ..in_state(state) }).await?
            }
            // Newest first: discarding a head releases the next message, which a running consumer
            // could apply before its turn to be discarded.
            Change::Discard => {
                let Some(&(_, state)) = self.numbers.back() else { return Ok(None) };
                let most = if state.is_some_and(ParkedState::is_kept) { KEPT_IN_A_STEP } else { 1 };
                let alike = self.numbers.iter().rev().take_while(|(_, other)| *other == state);
                let numbers: Vec<i64> = alike.take(most).map(|(number, _)| *number).collect();
                self.numbers.truncate(self.numbers.len() - numbers.len());
                self.admin.discard_among(&in_state(state), &numbers).await?
            }
        };
        Ok(Some(Duration::ZERO))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
