use std::fmt;

use outbox_core::{Outcome, Timestamp};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const LATENCY_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];

pub(crate) type Labels = Vec<(&'static str, String)>;
type ByLabel<M> = Family<[(&'static str, &'static str); 1], M>;

/// A metric's name, its help, and where it is kept.
type Description = (&'static str, &'static str, fn(&Metrics) -> &dyn EncodeMetric);

const OF_AN_OUTBOX: [Description; 6] = [
    ("outbox_published", "Events that the broker acknowledged.", |it| &it.published),
    ("outbox_delivery_seconds", "From created_at to the acknowledgement.", |it| &it.latency),
    ("outbox_died", "Events that became dead or were skipped.", |it| &it.dead),
    ("outbox_steps", "Database steps.", |it| &it.steps),
    ("outbox_step_failures", "Database steps that failed or were fenced.", |it| &it.step_failures),
    ("outbox_lanes_owned", "Lanes that this relay owns.", |it| &it.lanes),
];

const OF_A_DATABASE: [Description; 2] = [
    ("outbox_broker_up", "Whether the broker answered the last probe.", |it| &it.broker_up),
    ("outbox_database_up", "Whether the database answered the last heartbeat.", |it| {
        &it.database_up
    }),
];

#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    pub published: Counter,
    failures: ByLabel<Counter>,
    latency: Histogram,
    pub dead: Counter,
    pub steps: Counter,
    pub step_failures: Counter,
    pub lanes: Gauge,
    pub broker_up: Gauge,
    pub database_up: Gauge,
    locked_out: ByLabel<Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            published: Counter::default(),
            failures: Family::default(),
            latency: Histogram::new(LATENCY_BUCKETS),
            dead: Counter::default(),
            steps: Counter::default(),
            step_failures: Counter::default(),
            lanes: Gauge::default(),
            broker_up: Gauge::default(),
            database_up: Gauge::default(),
            locked_out: Family::default(),
        }
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(self.clone()));
    }

    /// Writes the series of each of `outboxes`, and those about the servers of each of `databases`.
    pub fn encode_all(
        mut encoder: DescriptorEncoder,
        outboxes: &[(Labels, Self)],
        databases: &[(Labels, Self)],
    ) -> fmt::Result {
        for (series, table) in [(outboxes, &OF_AN_OUTBOX[..]), (databases, &OF_A_DATABASE[..])] {
            let Some((_, first)) = series.first() else { continue };
            for (name, help, pick) in table {
                let mut family =
                    encoder.encode_descriptor(name, help, None, pick(first).metric_type())?;
                for (labels, metrics) in series {
                    pick(metrics).encode(family.encode_family(labels)?)?;
                }
            }
        }
        let (name, help) = ("outbox_publish_failures", "Publishes that failed, by class.");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        // A series that starts at its first failure would hide that failure from `rate`.
        let classes = ["rejected", "destination", "unknown"];
        encode_each(&mut family, outboxes, |it| &it.failures, "class", &classes)?;

        let help = "Whether a server turns this relay away, for a cause that needs a person.";
        let mut family =
            encoder.encode_descriptor("outbox_locked_out", help, None, MetricType::Gauge)?;
        encode_each(&mut family, databases, |it| &it.locked_out, "server", &["broker", "database"])
    }

    pub fn set_locked_out(&self, server: &'static str, is_locked_out: bool) {
        self.locked_out.get_or_create(&[("server", server)]).set(is_locked_out.into());
    }

    /// Counts events that were `created` at these times, and acknowledged `now`.
    pub fn count_published(&self, created: &[Timestamp], now: Timestamp) {
        for created in created {
            // The only place where our clock meets the database's. Nothing is decided by it.
            let waited = now.as_micros() - created.as_micros();
            self.latency.observe(waited.max(0) as f64 / 1e6);
        }
        self.published.inc_by(created.len() as u64);
    }

    /// Counts the outcome of one send, of one message or of a run, if it is a failure.
    pub fn count_if_failed(&self, outcome: &Outcome) {
        if let Some(class) = failure_class(outcome) {
            self.failures.get_or_create(&[("class", class)]).inc();
        }
    }
}

/// Writes a metric that has a label of its own, with each of that label's `values`.
fn encode_each<M: EncodeMetric + Default>(
    encoder: &mut MetricEncoder,
    series: &[(Labels, Metrics)],
    pick: fn(&Metrics) -> &ByLabel<M>,
    label: &'static str,
    values: &[&'static str],
) -> fmt::Result {
    for (labels, metrics) in series {
        for value in values {
            let labels = [&labels[..], &[(label, (*value).into())]].concat();
            pick(metrics)
                .get_or_create(&[(label, value)])
                .encode(encoder.encode_family(&labels)?)?;
        }
    }
    Ok(())
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let alone = [(Labels::new(), self.clone())];
        Self::encode_all(encoder, &alone, &alone)
    }
}

pub(crate) fn failure_class(outcome: &Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Acked => None,
        Outcome::Rejected { .. } => Some("rejected"),
        Outcome::Unusable(_) => Some("destination"),
        Outcome::Unknown(_) => Some("unknown"),
    }
}
