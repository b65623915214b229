//! `outbox held` for many outboxes. An event id is unique only within its outbox.

use anyhow::{Result, bail};
use outbox_sql::{Heads, HeldFilter, Job};
use serde_json::json;

use super::selection::{not_held, select_heads};
use crate::commands::bulk::{Action, in_outboxes, print_shares, report};
use crate::database::promptly;
use crate::targets::{Target, Targets};
use crate::terminal::{Consent, counted, drive, print_json};

/// The one outbox that holds the event `id`.
pub async fn holder_of(id: &str, targets: &mut Targets) -> Result<Target> {
    let holds = async |target: &Target| promptly(target.store.held_queue(id, 1)).await;
    let mut holders = targets.each(holds).await;
    // One that did not answer may hold the event that is meant.
    if !targets.failed.is_empty() {
        let failed = std::mem::take(&mut targets.failed);
        let advice = format!("cannot tell which outbox holds {id:?}, so name it with --table");
        Targets { failed, found: Vec::new() }.finish().map_err(|error| error.context(advice))?;
    }
    holders.retain(|(_, queue)| !queue.is_empty());
    match &holders[..] {
        [] => Err(not_held(id)),
        [(holder, _)] => Ok(holder.clone()),
        [(first, _), (second, _), ..] => bail!(
            "{id:?} is held in both {} and {}; choose one, as with {}",
            first.name,
            second.name,
            first.flags
        ),
    }
}

/// The heads that match in each outbox that has any.
pub struct Selected {
    targets: Targets,
    heads: Vec<(Target, Heads)>,
}

impl Selected {
    pub async fn among(mut targets: Targets, filter: &HeldFilter) -> Result<Self> {
        if filter.events.event_ids.is_empty() {
            let mut heads = targets.each(async |it| promptly(it.store.heads(filter)).await).await;
            heads.retain(|(_, heads)| heads.count() > 0);
            return Ok(Self { targets, heads });
        }
        let mut named = Vec::new();
        for id in &filter.events.event_ids {
            named.push((holder_of(id, &mut targets).await?.name, id));
        }
        let mut heads = Vec::new();
        for target in &targets.found {
            let mut filter = filter.clone();
            let theirs = named.iter().filter(|(holder, _)| *holder == target.name);
            filter.events.event_ids = theirs.map(|(_, id)| (*id).clone()).collect();
            if !filter.events.event_ids.is_empty() {
                heads.push((target.clone(), select_heads(&target.store, &filter).await?));
            }
        }
        Ok(Self { targets, heads })
    }

    pub fn count(&self) -> u64 {
        self.heads.iter().map(|(_, heads)| heads.count()).sum()
    }

    /// Says which outboxes it would change, asks once, runs a `job` on each, and reports.
    pub async fn ask_and_run<J: Job>(
        self,
        action: &Action<'_>,
        job: impl Fn(Heads) -> Result<J>,
        consent: &Consent,
        as_json: bool,
    ) -> Result<()> {
        let matched = self.count();
        let Self { mut targets, heads } = self;
        let Action { verb, participle, consequences, .. } = *action;
        print_shares(heads.iter().map(|(target, heads)| (target, heads.count())), "event")?;
        let question = format!("{verb} {}{}", counted(matched, "event"), in_outboxes(heads.len()));
        let is_allowed = matched > 0 && consent.allows(&question, consequences)?;
        let (mut outcomes, mut all_matched, mut all_done) = (Vec::new(), 0, 0);
        for (target, heads) in heads {
            let matched = heads.count();
            let mut job = job(heads)?;
            let done = if is_allowed { drive(&mut job, participle).await } else { Ok(0) };
            let Some((target, done)) = targets.note(target, done) else { continue };
            outcomes.push(target.tag(json!({ "matched": matched, participle: done })));
            all_matched += matched;
            all_done += done;
        }
        match as_json {
            true => print_json(&outcomes.into())?,
            false => report(false, participle, all_matched, is_allowed.then_some(all_done))?,
        }
        targets.finish()
    }
}
