mod free;
mod look;

use outbox_sql::{HeldFilter, HeldState};

use super::bulk::Filters;
use crate::database::Database;

/// Find the events that hold up their aggregates, and retry or discard them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held list
  outbox held show evt_7f2c
  outbox held retry --cause 'too large' --yes
  outbox held discard evt_7f2c --reason 'sent by hand'")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    List(look::List),
    Show(look::Show),
    Retry(free::Retry),
    Discard(free::Discard),
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::List(args) => args.run().await,
            Action::Show(args) => args.run().await,
            Action::Retry(args) => args.run().await,
            Action::Discard(args) => args.run().await,
        }
    }
}

// Which heads, of which outbox.
#[derive(clap::Args)]
struct Choice {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    filters: Filters,
    /// Only heads in this state
    #[arg(long)]
    state: Option<State>,
    /// Only heads whose last error contains this text
    #[arg(long, value_name = "TEXT")]
    cause: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    /// Waits for an operator
    Dead,
    /// Has failed, and will be sent again unaided
    Retrying,
    /// Has not failed; its aggregate is busy
    Ready,
}

impl Choice {
    fn filter(&self) -> HeldFilter {
        let state = self.state.map(|state| match state {
            State::Dead => HeldState::Dead,
            State::Retrying => HeldState::Retrying,
            State::Ready => HeldState::Ready,
        });
        HeldFilter { events: self.filters.events(), state, cause: self.cause.clone() }
    }
}
