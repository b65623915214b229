use std::collections::BTreeMap;
use std::time::Duration;

use crate::backoff::Backoff;
use crate::{Envelope, Template};

/// The wait after a failure that is not the event's fault.
pub(super) const OUTAGE_BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };

/// How a relay behaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Where events go, unless they name a destination or their type has a route.
    pub destination: Template,
    /// Destinations by event type.
    pub routes: BTreeMap<String, Template>,
    /// What happens to a rejected event, unless its type has a policy of its own.
    pub retry: RetryPolicy,
    /// Retry policies by event type.
    pub retries: BTreeMap<String, RetryPolicy>,
    /// The most events that are fetched and not yet settled, over all of the relay's lanes. It
    /// bounds the duplicates that a crash can cause.
    pub window_rows: usize,
    /// The most bytes of payload that the relay keeps in memory, plus at most one event.
    pub window_bytes: usize,
    /// How long a lane stays with a relay that has gone silent.
    pub lease: Duration,
    /// The longest wait between two fetches from an idle outbox.
    pub idle_poll: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            destination: Template::default(),
            routes: BTreeMap::new(),
            retry: RetryPolicy::default(),
            retries: BTreeMap::new(),
            window_rows: 16_384,
            window_bytes: 8 * 1024 * 1024,
            lease: Duration::from_secs(5),
            idle_poll: Duration::from_millis(100),
        }
    }
}

impl Config {
    /// Where `event` goes.
    pub fn route(&self, event: &Envelope) -> String {
        event.destination.clone().unwrap_or_else(|| {
            self.routes.get(&event.event_type).unwrap_or(&self.destination).render(event)
        })
    }

    /// This configuration with `{schema}` filled in, in each of its templates. It fails if one has
    /// that placeholder, and there is no schema.
    pub fn in_schema(&self, schema: Option<&str>) -> Result<Self, &'static str> {
        let mut config = self.clone();
        for template in config.routes.values_mut().chain([&mut config.destination]) {
            if template.has_schema() {
                *template = template.in_schema(schema.ok_or(
                    "a destination has {schema}, but the outbox's schema is not known; name the \
                     table as SCHEMA.NAME",
                )?);
            }
        }
        Ok(config)
    }

    pub(super) fn retry_policy(&self, event: &Envelope) -> &RetryPolicy {
        self.retries.get(&event.event_type).unwrap_or(&self.retry)
    }
}

/// What happens to an event that the broker rejects. Outages never count against an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The number of rejections after which it is dead.
    pub max_attempts: u32,
    /// The wait after the first rejection. It doubles each time, with jitter.
    pub first_delay: Duration,
    /// The longest wait.
    pub max_delay: Duration,
    /// Discards a dead event to history, so that its aggregate goes on **with a gap**. By default
    /// it holds its aggregate until an operator retries or discards it.
    pub skip_dead: bool,
}

impl RetryPolicy {
    pub(super) fn backoff(&self) -> Backoff {
        Backoff { first: self.first_delay, longest: self.max_delay }
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 10,
            first_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(300),
            skip_dead: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_is_filled_into_every_template_and_is_needed_only_if_one_has_it() {
        let routed = |template: &str| Config {
            destination: template.parse().unwrap(),
            routes: [("paid".into(), template.parse().unwrap())].into(),
            ..Config::default()
        };
        assert_eq!(routed("a.{schema}").in_schema(Some("shop")), Ok(routed("a.shop")));
        assert!(routed("a.{schema}").in_schema(None).is_err());
        assert_eq!(routed("a").in_schema(None), Ok(routed("a")));
    }
}
