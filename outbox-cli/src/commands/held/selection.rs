//! Which heads the operator means.

use anyhow::{Result, anyhow, bail};
use outbox_sql::{Heads, HeldFilter, HeldState, SqlStore};

use crate::commands::bulk::Filters;
use crate::database::{Database, promptly};

// The options that `list`, `retry` and `discard` share.
#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    pub database: Database,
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
    pub json: bool,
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

impl Selection {
    pub fn filter(&self) -> HeldFilter {
        let state = self.state.map(|state| match state {
            State::Dead => HeldState::Dead,
            State::Retrying => HeldState::Retrying,
            State::Ready => HeldState::Ready,
        });
        HeldFilter { events: self.filters.events(), state, cause: self.cause.clone() }
    }

    /// The filter for a command that changes heads. It fails without a filter or `--all`.
    pub fn explicit_filter(&self, verb: &str) -> Result<HeldFilter> {
        let filter = self.filter();
        self.filters.common.require_choice(filter == HeldFilter::default(), verb)?;
        Ok(filter)
    }

    /// Selects the heads. If any event that was named is not among them, it fails and says why.
    pub async fn heads(&self, filter: &HeldFilter) -> Result<Heads> {
        select_heads(&self.database.store()?, filter).await
    }
}

pub async fn select_heads(store: &SqlStore, filter: &HeldFilter) -> Result<Heads> {
    for id in &filter.events.event_ids {
        check_is_matching_head(store, id, filter).await?;
    }
    promptly(store.heads(filter)).await
}

async fn check_is_matching_head(store: &SqlStore, id: &str, filter: &HeldFilter) -> Result<()> {
    let mut only_this = filter.clone();
    only_this.events.event_ids = vec![id.to_owned()];
    if promptly(store.heads(&only_this)).await?.count() > 0 {
        return Ok(());
    }
    match promptly(store.held_queue(id, 1)).await?.pop() {
        None => Err(not_held(id)),
        Some(head) if head.event_id == id => bail!("{id:?} does not match the other filters"),
        Some(head) => bail!(
            "{id:?} only waits behind {:?}, which must be retried or discarded first",
            head.event_id
        ),
    }
}

pub fn not_held(id: &str) -> anyhow::Error {
    anyhow!("no event {id:?} is held; `outbox held list` shows those that are")
}
