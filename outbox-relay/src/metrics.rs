use outbox_core::{Outcome, Timestamp};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const LATENCY_BUCKETS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];

#[derive(Clone, Debug)]
pub(crate) struct Metrics {
    pub published: Counter,
    failures: Family<[(&'static str, &'static str); 1], Counter>,
    latency: Histogram,
    pub dead: Counter,
    pub steps: Counter,
    pub step_failures: Counter,
    pub lanes: Gauge,
    pub broker_up: Gauge,
    pub database_up: Gauge,
    locked_out: Family<[(&'static str, &'static str); 1], Gauge>,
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
        // A series that starts at its first failure would hide that failure from `rate`.
        for class in ["rejected", "destination", "unknown"] {
            self.failures.get_or_create(&[("class", class)]).inc_by(0);
        }
        let Self {
            published,
            failures,
            latency,
            dead,
            steps,
            step_failures,
            lanes,
            broker_up,
            database_up,
            locked_out,
        } = self.clone();
        let registry = registry.sub_registry_with_prefix("outbox");
        registry.register("published", "Events that the broker acknowledged", published);
        registry.register("publish_failures", "Publishes that failed, by class", failures);
        registry.register("delivery_seconds", "From created_at to the acknowledgement", latency);
        registry.register("died", "Events that became dead or were skipped", dead);
        registry.register("steps", "Database steps", steps);
        registry.register(
            "step_failures",
            "Database steps that failed or were fenced",
            step_failures,
        );
        registry.register("lanes_owned", "Lanes that this relay owns", lanes);
        registry.register("broker_up", "Whether the broker answered the last probe", broker_up);
        registry.register(
            "database_up",
            "Whether the database answered the last heartbeat",
            database_up,
        );
        registry.register(
            "locked_out",
            "Whether a server turns this relay away, for a cause that needs a person",
            locked_out,
        );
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

pub(crate) fn failure_class(outcome: &Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Acked => None,
        Outcome::Rejected { .. } => Some("rejected"),
        Outcome::Unusable(_) => Some("destination"),
        Outcome::Unknown(_) => Some("unknown"),
    }
}
