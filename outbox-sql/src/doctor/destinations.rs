//! Where events go, and whether they get there.

use std::collections::BTreeSet;

use outbox_core::relay::Config;
use outbox_core::{Envelope, Finding};

use super::Doctor;
use super::or_ok;
use crate::database::names::Tables;
use crate::database::query::text;
use crate::database::session::read;
use crate::operate::HeldEvents;
use crate::operate::StatusReader;
use crate::{Error, HeldFilter};

const SAMPLE: &str = "LIMIT 1000";
const MOST_DESTINATIONS: usize = 100;

impl Doctor<'_> {
    pub(crate) async fn destinations(&self, config: &Config) -> Result<Vec<String>, Error> {
        let Tables { dialect, pending, held, scheduled, history, .. } = &*self.database.tables;
        let sample = |rows: String| {
            format!(
                "SELECT DISTINCT * FROM (SELECT aggregate_type, aggregate_id, event_type, destination \
                 FROM {rows} {SAMPLE}) s"
            )
        };
        let [a, b, c] =
            [pending, held, scheduled].map(|it| sample(format!("{it} ORDER BY id DESC")));
        // Postgres has no index that finds the newest history.
        let latest = dialect.pick("", "ORDER BY position DESC", "ORDER BY position DESC");
        let settled = sample(format!("{history} {latest}"));
        let rows = read(&*self.database.pool, [a, b, c, settled]).await?.concat();
        let routes = rows.iter().map(|row| {
            config.route(&Envelope {
                aggregate_type: text(row, 0),
                aggregate_id: text(row, 1),
                event_type: text(row, 2),
                destination: row.text(3),
                ..Envelope::default()
            })
        });
        let fixed = config.routes.values().chain([&config.destination]).filter(|it| it.is_fixed());
        let all: BTreeSet<_> = routes.chain(fixed.map(|it| it.prefix().to_owned())).collect();
        Ok(all.into_iter().take(MOST_DESTINATIONS).collect())
    }

    pub(super) async fn examine_delivery(&self) -> Result<Vec<Finding>, Error> {
        let (status, mut findings) = (StatusReader::of(self.database).status().await?, Vec::new());
        if status.settings.paused {
            findings.push(Finding::warning(
                "delivery",
                "publishing is paused",
                "run `outbox resume`",
            ));
        }
        if status.relays.is_empty() {
            findings.push(Finding::warning(
                "delivery",
                "no relay is running, or none can reach its broker",
                "start `outbox relay`, or read the running one's log",
            ));
        }
        if status.dead.value > 0 {
            findings.push(Finding::problem(
                "delivery",
                format!("dead events hold up their aggregates: {}", status.dead),
                "see why with `outbox held list`, then `outbox held retry` or `outbox held discard`",
            ));
        }
        if HeldEvents::of(self.database).has_stranded_events().await? {
            findings.push(Finding::warning(
                "delivery",
                "held events have lost their head, as if it had been deleted by hand",
                "run a relay, which sends them in order; next time use `outbox held discard`",
            ));
        }
        for cause in HeldEvents::of(self.database)
            .held_causes(&HeldFilter::default())
            .await?
            .into_iter()
            .take(20)
        {
            let Some(destination) = cause.awaits else { continue };
            findings.push(Finding::problem(
                "destinations",
                format!("events wait for {destination:?}: {}", cause.error.unwrap_or_default()),
                "make the destination usable; its events then flow within 30 s, unaided",
            ));
        }
        Ok(or_ok(findings, "delivery", "a relay is running, and nothing waits for an operator"))
    }
}
