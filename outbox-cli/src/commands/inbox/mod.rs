mod free;
mod look;

use anyhow::Result;
use outbox_sql::inbox::{InboxAdmin, ParkedFilter, ParkedState};

use crate::database::{InboxTable, Server};

/// Find the messages that consumers have parked, and retry or discard them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox inbox list --consumer billing
  outbox inbox show --event-id evt_7f2c
  outbox inbox retry --consumer billing --yes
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
    /// Only the message that `list` shows under this number
    #[arg(long, value_name = "N")]
    number: Option<i64>,
    /// Only the event with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    event_id: Option<String>,
    /// Only this consumer's messages
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// Only events of this type
    #[arg(long, visible_alias = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Only events of this type of aggregate
    #[arg(long, value_name = "TYPE")]
    aggregate_type: Option<String>,
    /// Only events of the aggregate with this id
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    aggregate_id: Option<String>,
    /// Only messages in this state
    #[arg(long)]
    state: Option<State>,
    /// Use no filter
    #[arg(long)]
    all: bool,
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
            event_id: self.event_id.clone(),
            event_type: self.event_type.clone(),
            aggregate_type: self.aggregate_type.clone(),
            aggregate_id: self.aggregate_id.clone(),
            state: self.state.map(|state| match state {
                State::Parked => ParkedState::Parked,
                State::Retrying => ParkedState::Retrying,
                State::Waiting => ParkedState::Waiting,
            }),
        }
    }

    fn names_a_message(&self) -> bool {
        self.number.is_some() || self.event_id.is_some()
    }
}
