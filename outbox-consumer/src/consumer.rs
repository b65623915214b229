use std::collections::{HashMap, HashSet};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::future::BoxFuture;
use outbox_core::backoff::Backoff;
use outbox_core::inbox::InboxStore;
use outbox_core::{Event, Incoming};
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;

use crate::delivery::Delivery;
use crate::handler::{Closure, Route};
use crate::metrics::Meter;
use crate::outage::Outages;
use crate::queues::MOST_MESSAGES;
use crate::{Context, Decoders, Failure, Handler, Metadata, Metrics};

type Extractor = Box<dyn Fn(&Incoming, &mut Metadata) + Send + Sync>;

/// Handlers, and the inbox that makes each of their effects happen once.
#[must_use = "a consumer does nothing until it is run"]
pub struct Consumer<S: InboxStore> {
    pub(crate) store: S,
    pub(crate) outbox: Option<S::Outbox>,
    pub(crate) routes: HashMap<&'static str, Box<dyn Route<S::Connection>>>,
    ignored: HashSet<String>,
    extractor: Option<Extractor>,
    pub(crate) settings: Settings,
    pub(crate) meter: Meter,
    pub(crate) outages: Outages,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub attempts: u32,
    backoff: Backoff,
    pub handler_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub concurrency: usize,
    pub max_bytes: usize,
    unhandled: Unhandled,
    pub version_guard: bool,
}

/// What is done with a message whose type has no handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unhandled {
    Keep,
    Park,
    Ignore,
}

impl<S: InboxStore> Consumer<S> {
    /// A consumer with no handlers yet. `store` comes from `Inbox::named("billing").store(pool)`.
    pub fn new(store: S) -> Self {
        let settings = Settings {
            attempts: 10,
            backoff: Backoff {
                first: Duration::from_millis(100),
                longest: Duration::from_secs(30),
            },
            handler_timeout: Duration::from_secs(15),
            shutdown_timeout: Duration::from_secs(10),
            concurrency: store.concurrency(),
            max_bytes: 64 * 1024 * 1024,
            unhandled: Unhandled::Keep,
            version_guard: false,
        };
        let meter = Metrics::register(&mut Registry::default()).of(store.consumer());
        Self {
            store,
            outbox: None,
            routes: HashMap::new(),
            ignored: HashSet::new(),
            extractor: None,
            settings,
            meter,
            outages: Outages::default(),
        }
    }

    /// The name of its inbox.
    pub fn name(&self) -> &str {
        self.store.consumer()
    }

    /// Handles `E`, which arrives as JSON.
    ///
    /// # Panics
    /// If `E::TYPE` has a handler already or is ignored, here and in the other `on` methods.
    pub fn on<E>(self, handler: impl Handler<E, S::Connection>) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
    {
        self.on_with(Decoders::json(), handler)
    }

    /// Handles `E` with a closure: `|cx, event: E| Box::pin(async move { … })`.
    pub fn on_fn<E, F>(self, handler: F) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
        F: for<'a> Fn(&'a mut Context<'_, S::Connection>, E) -> BoxFuture<'a, Result<(), Failure>>,
        F: Send + Sync + 'static,
    {
        self.on(Closure(handler))
    }

    /// Handles `E` in each schema version and encoding that `decoders` can read.
    pub fn on_with<E: Event + Send + 'static>(
        mut self,
        decoders: Decoders<E>,
        handler: impl Handler<E, S::Connection>,
    ) -> Self {
        assert!(!self.ignored.contains(E::TYPE), "{} is both handled and ignored", E::TYPE);
        let earlier = self.routes.insert(E::TYPE, Box::new((decoders, handler)));
        assert!(earlier.is_none(), "{} has two handlers; give one to another consumer", E::TYPE);
        self
    }

    /// Sends [`Context::emit`]'s events to this outbox, which is in the inbox's database.
    pub fn emit_to(mut self, outbox: S::Outbox) -> Self {
        self.outbox = Some(outbox);
        self
    }

    /// Fills in what a producer does not send as CloudEvents attributes, above all the id. It must
    /// give the same answer for every copy of an event.
    pub fn identify(
        mut self,
        extractor: impl Fn(&Incoming, &mut Metadata) + Send + Sync + 'static,
    ) -> Self {
        self.extractor = Some(Box::new(extractor));
        self
    }

    /// Parks a message once this many attempts have failed. The default is 10.
    pub fn park_after(mut self, attempts: u32) -> Self {
        self.settings.attempts = attempts.max(1);
        self
    }

    /// Waits up to `first` after a failure, and twice as long after each further one, up to
    /// `longest`. The defaults are 100 ms and 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.backoff = Backoff { first, longest };
        self
    }

    /// Cancels a handler that takes longer than this. The default is 15 s.
    ///
    /// A silent connection or a frozen instance looks like a slow handler, so raising it also
    /// lengthens the recovery from those.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = timeout;
        self
    }

    /// At shutdown, lets running handlers go on for this long. The default is 10 s.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// Works on this many aggregates at once, each on a connection. The default is four fifths of
    /// the pool, up to 32, and 1 on SQLite.
    pub fn concurrency(mut self, aggregates: usize) -> Self {
        self.settings.concurrency = aggregates.clamp(1, MOST_MESSAGES);
        self
    }

    /// Stops receiving while the messages in memory take this much. The default is 64 MiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_bytes = bytes.max(1);
        self
    }

    /// Acknowledges events of this type, and stores nothing of them.
    ///
    /// # Panics
    /// If the type has a handler.
    pub fn ignore(mut self, event_type: &str) -> Self {
        assert!(!self.routes.contains_key(event_type), "{event_type} is both handled and ignored");
        self.ignored.insert(event_type.into());
        self
    }

    /// Ignores every type that has no handler, even one that the next release will handle. By
    /// default such events are kept in the inbox as long as markers, and their aggregates go on.
    pub fn ignore_unhandled(mut self) -> Self {
        self.settings.unhandled = Unhandled::Ignore;
        self
    }

    /// Parks events whose type has no handler and is not ignored, so that their aggregates wait.
    pub fn park_unhandled(mut self) -> Self {
        self.settings.unhandled = Unhandled::Park;
        self
    }

    /// Drops an event whose aggregate version is lower than one already handled, and reports gaps.
    /// It suits only events that carry full state. One with no version passes.
    pub fn version_guard(mut self) -> Self {
        self.settings.version_guard = true;
        self
    }

    /// Reports to the host's registry.
    pub fn metrics(mut self, metrics: &Metrics) -> Self {
        self.meter = metrics.of(self.store.consumer());
        self
    }

    /// The wait before the next try of a message that has spent this many attempts.
    pub(crate) fn retry_delay(&self, attempts: u32) -> Duration {
        self.settings.backoff.delay(attempts, fastrand::u64(..))
    }

    /// `None` if the message has a handler, or no type at all.
    pub(crate) fn unhandled(&self, delivery: &Delivery) -> Option<Unhandled> {
        let event_type = delivery.metadata.event_type.as_deref()?;
        match self.ignored.contains(event_type) {
            true => Some(Unhandled::Ignore),
            false => (!self.routes.contains_key(event_type)).then_some(self.settings.unhandled),
        }
    }

    /// Whether its aggregate goes on without it, for want of a handler.
    pub(crate) fn is_skipped(&self, delivery: &Delivery) -> bool {
        matches!(self.unhandled(delivery), Some(Unhandled::Keep | Unhandled::Ignore))
    }

    pub(crate) fn identify_message(&self, message: Incoming) -> Delivery {
        let mut metadata = Metadata::of(&message);
        if let Some(extractor) = &self.extractor
            && catch_unwind(AssertUnwindSafe(|| extractor(&message, &mut metadata))).is_err()
        {
            // The extractor stopped halfway, so the id and source may be another event's. Without
            // an id the message is parked, and not dropped as a duplicate.
            metadata.id = None;
        }
        Delivery { aggregate: self.store.aggregate_key(metadata.aggregate()), message, metadata }
    }
}

impl<S: InboxStore> fmt::Debug for Consumer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("name", &self.store.consumer())
            .field("handles", &self.routes.keys())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
