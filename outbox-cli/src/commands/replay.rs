use anyhow::bail;
use outbox_core::Timestamp;
use outbox_sql::{EventFilter, ReplayRequest};

use super::bulk::{Action, Filters};
use crate::database::{Database, promptly};
use crate::settings::values;
use crate::terminal::{Consent, drive};

const CONSEQUENCES: [&str; 2] = [
    "The events keep their ids: consumers that use the guard will skip those they have seen, \
     and other consumers will handle them again.",
    "They are sent in their original order, but after any newer events of their aggregates.",
];

/// Send events from history again, with the same event ids
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox replay --aggregate-type order --aggregate-id 481
  outbox replay --event-type order.paid --since '2h ago' --destination orders.rebuild --yes")]
pub struct Args {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    filters: Filters,
    /// Only events that were published at or after this, whenever they were created
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    published_since: Option<Timestamp>,
    /// Choose among the discarded events, instead of the published ones
    #[arg(long)]
    discarded: bool,
    /// Send them to this topic, subject or routing key instead
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { published_since: settled_since, discarded, destination, .. } = self;
        let events = self.filters.events();
        let unfiltered = events == EventFilter::default() && settled_since.is_none();
        self.filters.common.require_choice(unfiltered, "replay")?;
        let request = ReplayRequest { events, settled_since, discarded, destination };
        let mut search = promptly(self.database.store()?.replay(&request)).await?;
        drive(&mut search, "found").await?;
        let replay = search.finish().await?;
        let matched = replay.count();
        if let Some(id) = request.events.event_ids.iter().find(|id| !replay.includes(id)) {
            bail!(
                "no such event is in history: {id:?}, so nothing was replayed; it may be \
                 undelivered, past the retention, left out by another filter, or discarded \
                 (pass --discarded)"
            );
        }
        let suffix = &request.destination.map(|name| format!(" to {name}")).unwrap_or_default();
        let action =
            Action { verb: "replay", participle: "replayed", suffix, consequences: &CONSEQUENCES };
        action.ask_and_run(replay, matched, &self.consent, self.json).await
    }
}
