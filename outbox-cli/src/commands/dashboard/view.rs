//! What the page is told. `page/page.js` has the same shape as JSDoc types.

use outbox_sql::{Count, HeldEvent, HeldState};
use serde_json::{Value, json};

use super::history::{History, MOST_STUCK, Reading};
use crate::terminal::{inert, shell_word};

/// The outbox that a page is about.
#[derive(Clone)]
pub struct Subject {
    pub name: String,
    /// What a command needs to work on it, if anything.
    pub flags: String,
}

pub fn describe(outbox: &Subject, history: &History) -> Value {
    let Reading { at, status, stuck, .. } = &history.latest;
    let samples = history.samples.iter().map(|(at, sample)| {
        json!({
            "ago": at.elapsed().as_secs_f32(),
            "backlog": sample.map(|it| it.backlog),
            "age": sample.map(|it| it.age.as_secs_f32()),
            "rate": sample.and_then(|it| it.rate),
        })
    });
    let relays = status.relays.iter().map(|name| {
        let lanes = status.owners.iter().filter(|owner| owner.as_ref() == Some(name)).count();
        json!({ "name": inert(name), "lanes": lanes })
    });
    json!({
        "outbox": outbox.name,
        "ago": at.elapsed().as_secs_f32(),
        "error": history.error.as_deref().map(inert),
        "paused": status.settings.paused,
        "pending": count(status.pending),
        "held": count(status.held),
        "dead": count(status.dead),
        "scheduled": count(status.scheduled),
        "lanes": status.owners.len(),
        "relays": Vec::from_iter(relays),
        "stuck": Vec::from_iter(stuck.iter().map(|head| stuck_aggregate(outbox, head))),
        "moreStuck": stuck.len() == MOST_STUCK,
        "samples": Vec::from_iter(samples),
    })
}

pub fn count(Count { value, estimated }: Count) -> Value {
    json!({ "value": value, "estimated": estimated })
}

/// Text is escaped as for a terminal, so that no invisible character can disguise an id.
fn stuck_aggregate(outbox: &Subject, head: &HeldEvent) -> Value {
    // With `=`, an id that starts with a dash is not taken for a flag.
    let mut which = format!("--event-id={}", shell_word(&head.event_id));
    if !outbox.flags.is_empty() {
        which += &format!(" {}", outbox.flags);
    }
    let discard = format!("outbox held discard {which} --reason='say why'");
    json!({
        "aggregate": inert(&format!("{}/{}", head.aggregate_type, head.aggregate_id)),
        "event": inert(&head.event_id),
        "type": inert(&head.event_type),
        "state": head.state.as_str(),
        "awaits": head.awaits.as_deref().map(inert),
        "attempts": head.attempts,
        "behind": count(head.behind),
        "cause": head.last_error.as_deref().map(inert),
        "retry": format!("outbox held retry {which}"),
        "discard": (head.state == HeldState::Dead).then_some(discard),
    })
}
