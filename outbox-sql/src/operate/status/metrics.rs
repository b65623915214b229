//! The backlog as Prometheus gauges, of one outbox or of many.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use outbox_core::StoreSet;
use outbox_core::silence::unless_silent;
use outbox_core::store_set::labels;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::reader::StatusReader;
use crate::database::Database;
use crate::{SqlStores, Summary};

const REFRESH: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(10);
/// The outboxes of a database are read one after another.
const DEADLINE_FOR_MANY: Duration = Duration::from_secs(60);
const SILENT: &str = "the database did not answer in time";

/// An outbox's labels, and its backlog unless that could not be read.
type Series = (Vec<(&'static str, String)>, Option<Summary>);

/// The last reading of a database, and until when it is good.
type Reading = (Instant, Arc<Vec<Series>>);

/// Registers the gauges, and starts the task that refreshes them until the registry is dropped.
pub(crate) fn register_gauges(database: &Database, registry: &mut Registry) {
    let database = database.clone();
    let (mut reader, latest) = Reader::new(None, DEADLINE);
    tokio::spawn(async move {
        while reader.is_wanted() {
            let status = timeout(DEADLINE, StatusReader::of(&database).status()).await;
            let status = status.map(|status| status.map_err(|error| error.to_string()));
            let status = status.unwrap_or_else(|_| Err(SILENT.into()));
            reader.publish(status.map(|it| vec![(Vec::new(), Some(Summary::of(&it)))])).await;
        }
    });
    registry.register_collector(Box::new(BacklogGauges(vec![latest])));
}

/// The same, with a task for each database.
pub(crate) fn register_gauges_of_many(databases: &[SqlStores], registry: &mut Registry) {
    let start = |stores: &SqlStores| {
        let name = stores.database().map(str::to_owned);
        let (mut reader, latest) = Reader::new(name.clone(), DEADLINE_FOR_MANY);
        let mut watch = stores.watch_summaries();
        tokio::spawn(async move {
            while reader.is_wanted() {
                let found = unless_silent(|| sleep(DEADLINE), watch.look()).await;
                let found = found.map(|found| found.map_err(|error| error.to_string()));
                let series = found.unwrap_or_else(|| Err(SILENT.into())).map(|found| {
                    let series = found.into_iter().map(|(outbox, summary)| {
                        (labels(name.as_deref(), Some(&outbox)), summary.ok())
                    });
                    match Vec::from_iter(series) {
                        // A database that has no outbox yet still shows that it is being read.
                        none if none.is_empty() => {
                            vec![(labels(name.as_deref(), None), Some(Summary::default()))]
                        }
                        series => series,
                    }
                });
                reader.publish(series).await;
            }
        });
        latest
    };
    registry.register_collector(Box::new(BacklogGauges(databases.iter().map(start).collect())));
}

/// Hands one database's readings to the gauges.
struct Reader {
    database: Option<String>,
    sender: watch::Sender<Reading>,
    /// How long a reading may take.
    deadline: Duration,
    is_failing: bool,
}

impl Reader {
    fn new(database: Option<String>, deadline: Duration) -> (Self, watch::Receiver<Reading>) {
        let unread = vec![(labels(database.as_deref(), None), None)];
        let (sender, latest) = watch::channel((Instant::now(), Arc::new(unread)));
        (Self { database, sender, deadline, is_failing: false }, latest)
    }

    fn is_wanted(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Publishes a reading, and waits until the next is due.
    async fn publish(&mut self, reading: Result<Vec<Series>, String>) {
        if !self.is_failing
            && let Err(cause) = &reading
        {
            let database = self.database.as_deref();
            tracing::warn!(database, ?cause, "cannot read the backlog for the metrics");
        }
        self.is_failing = reading.is_err();
        self.sender.send_modify(|(good_until, series)| match reading {
            Ok(new) => {
                *good_until = Instant::now() + REFRESH + self.deadline;
                *series = Arc::new(new);
            }
            Err(_) => *good_until = Instant::now(),
        });
        sleep(REFRESH).await;
    }
}

type Figure = fn(&Summary) -> f64;

const GAUGES: [(&str, &str, Figure); 5] = [
    ("outbox_backlog_estimated", "Whether a count is an estimate.", |it| {
        it.counts().iter().any(|(_, count)| count.estimated).into()
    }),
    ("outbox_backlog_oldest_seconds", "Age of the oldest undelivered event.", |it| {
        it.oldest_undelivered.unwrap_or_default().as_secs_f64()
    }),
    ("outbox_paused", "Whether publishing is paused.", |it| it.paused.into()),
    ("outbox_relays", "Relays that are alive.", |it| it.relays as f64),
    ("outbox_lanes_unowned", "Lanes that no relay owns.", |it| it.lanes_unowned as f64),
];

#[derive(Debug)]
struct BacklogGauges(Vec<watch::Receiver<Reading>>);

impl Collector for BacklogGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let readings = Vec::from_iter(self.0.iter().map(|reading| reading.borrow().clone()));
        let now = Instant::now();
        // The age is checked here too, in case the task's runtime has stalled or ended.
        let all = Vec::from_iter(readings.iter().flat_map(|(good_until, series)| {
            series.iter().map(|(labels, it)| (labels, it.as_ref().filter(|_| now < *good_until)))
        }));
        let mut gauge = |name, help, values: Vec<(Vec<(&str, String)>, f64)>| {
            if values.is_empty() {
                return Ok(());
            }
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            values
                .iter()
                .try_for_each(|(labels, it)| family.encode_family(labels)?.encode_gauge(it))
        };
        let up = all.iter().map(|(labels, it)| (labels.to_vec(), it.is_some().into()));
        gauge("outbox_backlog_up", "Whether the backlog could be read just now.", up.collect())?;
        let read = || all.iter().filter_map(|(labels, summary)| Some((*labels, (*summary)?)));
        for (name, help, figure) in GAUGES {
            gauge(name, help, read().map(|(labels, it)| (labels.clone(), figure(it))).collect())?;
        }
        let events = read().flat_map(|(labels, summary)| {
            summary.counts().map(|(state, count)| {
                ([&labels[..], &[("state", state.into())]].concat(), count.value as f64)
            })
        });
        gauge("outbox_backlog_events", "Undelivered events, by state.", events.collect())
    }
}
