//! Whether events are flowing, or wait for an operator.

use outbox_core::Finding;

use super::findings::or_ok;
use crate::database::Database;
use crate::operate::{HeldEvents, StatusReader};
use crate::{Error, HeldFilter};

pub(super) const CHECK: &str = "delivery";
const MOST_CAUSES: usize = 20;

pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    let status = StatusReader::of(database).status().await?;
    let held = HeldEvents::of(database);
    let mut findings = Vec::new();
    if status.settings.paused {
        findings.push(Finding::warning(CHECK, "publishing is paused", "run `outbox resume`"));
    }
    if status.relays.is_empty() {
        findings.push(Finding::warning(
            CHECK,
            "no relay is running, or none can reach its broker",
            "start `outbox relay`, or read the running one's log",
        ));
    }
    if status.dead.value > 0 {
        findings.push(Finding::problem(
            CHECK,
            format!("dead events hold up their aggregates: {}", status.dead),
            "see why with `outbox held list`, then `outbox held retry` or `outbox held discard`",
        ));
    }
    if held.has_stranded_events().await? {
        findings.push(Finding::warning(
            CHECK,
            "held events have lost their head, as if it had been deleted by hand",
            "run a relay, which sends them in order; next time use `outbox held discard`",
        ));
    }
    for cause in held.held_causes(&HeldFilter::default()).await?.into_iter().take(MOST_CAUSES) {
        let Some(destination) = cause.awaits else { continue };
        findings.push(Finding::problem(
            "destinations",
            format!("events wait for {destination:?}: {}", cause.error.unwrap_or_default()),
            "make the destination usable; its events then flow within 30 s, unaided",
        ));
    }
    Ok(or_ok(findings, CHECK, "a relay is running, and nothing waits for an operator"))
}
