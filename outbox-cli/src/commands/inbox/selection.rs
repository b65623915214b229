//! The options that every `outbox inbox` command takes.

use anyhow::Result;
use outbox_sql::inbox::{InboxAdmin, ParkedFilter, ParkedState};

use crate::commands::bulk::CommonFilters;
use crate::database::{InboxTable, Server};

// Which messages, of which inbox.
#[derive(clap::Args)]
pub struct Selection {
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
    pub common: CommonFilters,
    /// Only messages in this state
    #[arg(long)]
    state: Option<State>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    /// Waits for an operator
    Parked,
    /// A running consumer will try it
    Retrying,
    /// Waits behind an earlier message of its aggregate
    Waiting,
    /// Its type had no handler; nothing waits for it, and it expires with the markers
    Unhandled,
    /// Older than the markers, so it may have had its effect; nothing waits for it
    TooOld,
}

impl Selection {
    pub fn admin(&self) -> Result<InboxAdmin> {
        Ok(InboxAdmin::new(&self.table.inbox_table, self.server.pool()?)?)
    }

    pub fn filter(&self) -> ParkedFilter {
        ParkedFilter {
            number: self.number,
            consumer: self.consumer.clone(),
            source: None,
            event_id: self.event_id.clone().or(self.id.clone()),
            event_type: self.common.event_type.clone(),
            aggregate_type: self.common.aggregate_type.clone(),
            aggregate_id: self.common.aggregate_id.clone(),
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
