mod free;
mod look;

use anyhow::Result;
use outbox_sql::inbox::{InboxAdmin, ParkedFilter, ParkedState};

use super::bulk::Kinds;
use crate::database::{InboxTable, Server};

/// Find the messages that consumers have parked, and retry or discard them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox inbox list --consumer billing
  outbox inbox show evt_7f2c
  outbox inbox retry --consumer billing --yes
  outbox inbox retry --state unhandled --type order.refunded
  outbox inbox discard --number 17")]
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
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::List(args) => args.run().await,
            Action::Show(args) => args.run().await,
            Action::Retry(args) => args.run().await,
            Action::Discard(args) => args.run().await,
        }
    }
}

// Which messages, of which inbox.
#[derive(clap::Args)]
struct Choice {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    table: InboxTable,
    /// Short for --event-id
    #[arg(value_name = "EVENT_ID", conflicts_with = "event_id")]
    id: Option<String>,
    /// Only the message that `list` shows under this number
    #[arg(long, value_name = "N")]
    number: Option<i64>,
    /// Only the event with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    event_id: Option<String>,
    /// Only this consumer's messages
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    #[command(flatten)]
    kinds: Kinds,
    /// Only messages in this state
    #[arg(long)]
    state: Option<State>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    /// Waits for an operator
    Parked,
    /// A running consumer will try it
    Retrying,
    /// Waits behind an earlier message of its aggregate
    Waiting,
    /// Its type had no handler; holds nothing up, and expires with the markers
    Unhandled,
    /// Older than the markers, so it may have had its effect; holds nothing up
    TooOld,
}

impl Choice {
    fn admin(&self) -> Result<InboxAdmin> {
        Ok(InboxAdmin::new(&self.table.inbox_table, self.server.pool()?)?)
    }

    fn filter(&self) -> ParkedFilter {
        ParkedFilter {
            number: self.number,
            consumer: self.consumer.clone(),
            source: None,
            event_id: self.event_id.clone().or(self.id.clone()),
            event_type: self.kinds.event_type.clone(),
            aggregate_type: self.kinds.aggregate_type.clone(),
            aggregate_id: self.kinds.aggregate_id.clone(),
            state: self.state.map(|state| match state {
                State::Parked => ParkedState::Parked,
                State::Retrying => ParkedState::Retrying,
                State::Waiting => ParkedState::Waiting,
                State::Unhandled => ParkedState::Unhandled,
                State::TooOld => ParkedState::TooOld,
            }),
        }
    }
}
