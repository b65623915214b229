use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use outbox_core::consumer::Outcome;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// Producers choose event types, so only this many get a series each.
const MOST_UNHANDLED_TYPES: usize = 50;

/// How many messages had each [`Outcome`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// [`Outcome::Handled`].
    pub handled: usize,
    /// [`Outcome::Duplicate`].
    pub duplicates: usize,
    /// [`Outcome::Parked`].
    pub parked: usize,
    /// [`Outcome::Ignored`].
    pub ignored: usize,
    /// [`Outcome::Outdated`].
    pub outdated: usize,
    /// [`Outcome::Unhandled`].
    pub unhandled: usize,
}

impl Counts {
    /// Counts one more.
    pub fn add(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Handled => &mut self.handled,
            Outcome::Duplicate => &mut self.duplicates,
            Outcome::Parked => &mut self.parked,
            Outcome::Ignored => &mut self.ignored,
            Outcome::Outdated => &mut self.outdated,
            Outcome::Unhandled => &mut self.unhandled,
            _ => return,
        } += 1;
    }
}

type Labels = Vec<(&'static str, String)>;

/// The metrics of all consumers in a process. Register it once, and give it to each of them.
#[derive(Clone, Debug)]
pub struct Metrics {
    messages: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    unhandled: Family<Labels, Counter>,
    gaps: Family<Labels, Counter>,
    unacknowledged: Family<Labels, Gauge>,
    stuck: Family<Labels, Gauge>,
    oldest_waiting: Family<Labels, Gauge<f64, AtomicU64>>,
    seconds: Family<Labels, Histogram>,
}

impl Metrics {
    /// Adds the `outbox_consumer_*` metrics to the host's registry.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            messages: Family::default(),
            failures: Family::default(),
            unhandled: Family::default(),
            gaps: Family::default(),
            unacknowledged: Family::default(),
            stuck: Family::default(),
            oldest_waiting: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 3.0, 11))
            }),
        };
        let Self {
            messages,
            failures,
            unhandled,
            gaps,
            unacknowledged,
            stuck,
            oldest_waiting,
            seconds,
        } = metrics.clone();
        let registry = registry.sub_registry_with_prefix("outbox_consumer");
        registry.register("messages", "Messages finished, by outcome", messages);
        registry.register("failures", "Failed tries, by cause", failures);
        registry.register("unhandled", "Messages whose type has no handler", unhandled);
        registry.register("version_gaps", "Events that skipped aggregate versions", gaps);
        registry.register("unacknowledged", "Messages in memory", unacknowledged);
        registry.register(
            "stuck_aggregates",
            "Aggregates and too old messages that wait for an operator",
            stuck,
        );
        registry.register(
            "oldest_waiting_seconds",
            "How long the oldest message that is yet to be handled has waited",
            oldest_waiting,
        );
        registry.register("handler_seconds", "Time spent in handlers", seconds);
        metrics
    }

    pub(crate) fn of(&self, consumer: &str) -> Meter {
        let own = vec![("consumer", label(consumer))];
        let counter = |family: &Family<Labels, Counter>, name, value: &str| {
            family.get_or_create_owned(&[own.clone(), vec![(name, value.into())]].concat())
        };
        let failures = |cause| counter(&self.failures, "cause", cause);
        Meter {
            messages: ["handled", "duplicate", "parked", "ignored", "outdated", "unhandled"]
                .map(|outcome| counter(&self.messages, "outcome", outcome)),
            handler_failures: failures("handler"),
            database_failures: failures("database"),
            broker_failures: failures("broker"),
            gaps: self.gaps.get_or_create_owned(&own),
            unacknowledged: self.unacknowledged.get_or_create_owned(&own),
            stuck: self.stuck.get_or_create_owned(&own),
            oldest_waiting: self.oldest_waiting.get_or_create_owned(&own),
            seconds: self.seconds.get_or_create_owned(&own),
            unhandled: self.unhandled.clone(),
            unhandled_types: Arc::default(),
            own,
        }
    }
}

/// One consumer's series.
pub(crate) struct Meter {
    /// In the order of [`Outcome`].
    messages: [Counter; 6],
    pub handler_failures: Counter,
    pub database_failures: Counter,
    pub broker_failures: Counter,
    pub gaps: Counter,
    pub unacknowledged: Gauge,
    pub stuck: Gauge,
    pub oldest_waiting: Gauge<f64, AtomicU64>,
    pub seconds: Histogram,
    unhandled: Family<Labels, Counter>,
    unhandled_types: Arc<Mutex<HashSet<String>>>,
    own: Labels,
}

impl Meter {
    pub fn finished(&self, outcome: Outcome) {
        self.messages[outcome as usize].inc();
    }

    pub fn unhandled(&self, event_type: &str, is_kept: bool) {
        let mut event_type = label(event_type);
        let mut seen = self.unhandled_types.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.len() < MOST_UNHANDLED_TYPES && seen.insert(event_type.clone()) {
            if is_kept {
                tracing::warn!(
                    event_type,
                    "keeping events whose type has no handler; add one and run `outbox inbox \
                     retry`, or tell the consumer to `ignore` the type"
                );
            }
        } else if !seen.contains(&event_type) {
            event_type = "other".into();
        }
        let labels = [self.own.clone(), vec![("event_type", event_type)]].concat();
        self.unhandled.get_or_create(&labels).inc();
    }
}

/// The encoder writes label values as they are, so a quote or a line break would spoil the page.
fn label(text: &str) -> String {
    let plain = |c: char| if c.is_control() || c == '"' || c == '\\' { '_' } else { c };
    text.chars().take(100).map(plain).collect()
}
