//! The backlog as Prometheus gauges.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::reader::{Status, StatusReader};
use crate::database::Database;

const REFRESH: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);

/// The last reading and when it was begun, unless it failed.
type Reading = Option<(Instant, Arc<Status>)>;

/// Registers the gauges, and starts the task that refreshes them until the registry is dropped.
pub(crate) fn register_gauges(database: &Database, registry: &mut Registry) {
    let database = database.clone();
    let (sender, latest) = watch::channel(None);
    tokio::spawn(async move {
        let mut failing = false;
        while !sender.is_closed() {
            let begun = Instant::now();
            let status = match timeout(DEADLINE, StatusReader::of(&database).status()).await {
                Ok(status) => status.map_err(|error| error.to_string()),
                Err(_) => Err("the database did not answer in time".into()),
            };
            if !failing && let Err(cause) = &status {
                tracing::warn!(?cause, "cannot read the backlog for the metrics");
            }
            failing = status.is_err();
            sender.send_replace(status.ok().map(|status| (begun, Arc::new(status))));
            sleep(REFRESH).await;
        }
    });
    registry.register_collector(Box::new(BacklogGauges(latest)));
}

#[derive(Debug)]
struct BacklogGauges(watch::Receiver<Reading>);

impl Collector for BacklogGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // The age is checked here too, in case the task's runtime has stalled or ended.
        let reading = self.0.borrow().clone().filter(|(at, _)| at.elapsed() < REFRESH + DEADLINE);
        let mut gauge = |name, help, value: f64| {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
        };
        let up = reading.is_some();
        gauge("outbox_backlog_up", "Whether the backlog could be read just now.", up.into())?;
        let Some((_, status)) = reading else { return Ok(()) };
        let Status { pending, held, dead, scheduled, settings, .. } = &*status;
        let states =
            [("pending", pending), ("held", held), ("dead", dead), ("scheduled", scheduled)];
        let estimated = states.iter().any(|(_, count)| count.estimated);
        let oldest = status.oldest_undelivered.unwrap_or_default().as_secs_f64();
        let unowned = status.owners.iter().filter(|owner| owner.is_none()).count();
        gauge("outbox_backlog_estimated", "Whether a count is an estimate.", estimated.into())?;
        gauge("outbox_backlog_oldest_seconds", "Age of the oldest undelivered event.", oldest)?;
        gauge("outbox_paused", "Whether publishing is paused.", settings.paused.into())?;
        gauge("outbox_relays", "Relays that are alive.", status.relays.len() as f64)?;
        gauge("outbox_lanes_unowned", "Lanes that no relay owns.", unowned as f64)?;

        let name = "outbox_backlog_events";
        let help = "Undelivered events, by state.";
        let mut events = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        states.iter().try_for_each(|(state, count)| {
            events.encode_family(&[("state", *state)])?.encode_gauge(&(count.value as f64))
        })
    }
}
