use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use outbox_core::backoff::Backoff;
use outbox_core::consumer::{Arrival, Config, MOST_MESSAGES, Route};
use outbox_core::inbox::InboxStore;
use outbox_core::{Event, Incoming};
use prometheus_client::registry::Registry;
use serde::de::DeserializeOwned;

use crate::batch::InBatches;
use crate::delivery::Delivery;
use crate::handler::{AsyncClosure, AsyncHandlerFn, BoxingClosure, OneAtATime};
use crate::metrics::Meter;
use crate::routes::Routes;
use crate::throttle::Throttle;
use crate::{
    Batch, BatchContext, BatchHandler, Context, Decoders, Failure, Handler, Health, Metadata,
    Metrics, structured,
};

type Extractor = Box<dyn Fn(&Incoming, &mut Metadata) + Send + Sync>;

/// Handlers, and the inbox that makes each of their effects happen once.
#[must_use = "a consumer does nothing until it is run"]
pub struct Consumer<S: InboxStore> {
    pub(crate) store: S,
    pub(crate) outbox: Option<S::Outbox>,
    pub(crate) routes: Routes<S::Connection>,
    extractor: Option<Extractor>,
    pub(crate) settings: Settings,
    pub(crate) meter: Meter,
    pub(crate) health: Health,
    pub(crate) logs: Logs,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub config: Config,
    pub handler_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub version_guard: bool,
    /// See [`Consumer::emit_as`].
    pub emitter: String,
}

/// The lines that any number of messages can cause at once.
#[derive(Default)]
pub(crate) struct Logs {
    pub outage: Throttle,
    pub unavailable: Throttle,
    pub too_old: Throttle,
}

impl<S: InboxStore> Consumer<S> {
    /// A consumer with no handlers yet. `store` comes from `Inbox::named("billing").store(pool)`.
    pub fn new(store: S) -> Self {
        let settings = Settings {
            config: Config { concurrency: store.concurrency(), ..Config::default() },
            handler_timeout: Duration::from_secs(15),
            shutdown_timeout: Duration::from_secs(10),
            version_guard: false,
            emitter: store.consumer().into(),
        };
        let meter = Metrics::register(&mut Registry::default()).of(store.consumer());
        Self {
            store,
            outbox: None,
            routes: Routes::new(),
            extractor: None,
            settings,
            meter,
            health: Health::new(),
            logs: Logs::default(),
        }
    }

    /// A view of it for probes, which stays up to date while it runs.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// The name of its inbox.
    pub fn name(&self) -> &str {
        self.store.consumer()
    }

    /// Handles `E`, which arrives as JSON.
    ///
    /// # Panics
    /// If one of `E`'s types has a handler already or is ignored, here and in the other `on` methods.
    pub fn on<E>(self, handler: impl Handler<E, S::Connection>) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
    {
        self.on_with(Decoders::json(), handler)
    }

    /// Handles `E` with an async function, or a closure such as `async move |cx, event: E| { … }`.
    /// What the closure captures is cloned for each message.
    pub fn on_async<E, F>(self, handler: F) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
        F: AsyncFnOnce(&mut Context<'_, S::Connection>, E) -> Result<(), Failure>,
        F: for<'a, 'b> AsyncHandlerFn<&'a mut Context<'b, S::Connection>, E>,
    {
        self.on(AsyncClosure(handler))
    }

    /// Like [`on_async`](Self::on_async), for a closure that is not cloned and boxes its future:
    /// `|cx, event: E| Box::pin(async move { … })`.
    pub fn on_fn<E, F>(self, handler: F) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
        F: for<'a> Fn(&'a mut Context<'_, S::Connection>, E) -> BoxFuture<'a, Result<(), Failure>>,
        F: Send + Sync + 'static,
    {
        self.on(BoxingClosure(handler))
    }

    /// Handles `E` in each schema version and encoding that `decoders` can read.
    pub fn on_with<E: Event + Send + 'static>(
        mut self,
        decoders: Decoders<E>,
        handler: impl Handler<E, S::Connection>,
    ) -> Self {
        self.routes.add::<E>(OneAtATime(decoders, handler));
        self
    }

    /// Handles `E`, which arrives as JSON, many to a transaction. A batch is whatever has arrived
    /// when a worker is free, so no message waits for one to fill.
    pub fn on_batch<E>(self, handler: impl BatchHandler<E, S::Connection>) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
    {
        self.on_batch_with(Decoders::json(), handler)
    }

    /// Like [`on_batch`](Self::on_batch), with an async function, or a closure such as
    /// `async move |cx, batch: Batch<E>| { … }`.
    pub fn on_batch_async<E, F>(self, handler: F) -> Self
    where
        E: Event + DeserializeOwned + Send + 'static,
        F: AsyncFnOnce(&mut BatchContext<'_, S::Connection>, Batch<E>) -> Result<(), Failure>,
        F: for<'a, 'b> AsyncHandlerFn<&'a mut BatchContext<'b, S::Connection>, Batch<E>>,
    {
        self.on_batch(AsyncClosure(handler))
    }

    /// Like [`on_batch`](Self::on_batch), in each schema version that `decoders` can read.
    pub fn on_batch_with<E: Event + Send + 'static>(
        mut self,
        decoders: Decoders<E>,
        handler: impl BatchHandler<E, S::Connection>,
    ) -> Self {
        self.routes.add::<E>(InBatches(decoders, handler));
        self
    }

    /// Gives a batch handler at most this many messages at once. The default is 250, and the limit
    /// 1,000.
    pub fn batch_size(mut self, messages: usize) -> Self {
        self.settings.config.batch_size = messages.clamp(1, MOST_MESSAGES);
        self
    }

    /// Sends [`Context::emit`]'s events to this outbox, which is in the inbox's database.
    pub fn emit_to(mut self, outbox: S::Outbox) -> Self {
        self.outbox = Some(outbox);
        self
    }

    /// Derives the ids of follow-up events from this name, in place of the consumer's.
    ///
    /// An id is derived from the name, the cause's source and id, the follow-up's type and
    /// aggregate, and how many like it the handler has emitted for that cause. So a consumer that
    /// rebuilds a projection under a new name passes its old one here, and guards downstream drop
    /// what it emits again.
    pub fn emit_as(mut self, name: &str) -> Self {
        self.settings.emitter = name.into();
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
        self.settings.config.park_after = attempts.max(1);
        self
    }

    /// Waits up to `first` after a failure, and twice as long after each further one, up to
    /// `longest`. The defaults are 100 ms and 30 s.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.config.backoff = Backoff { first, longest };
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
        self.settings.config.concurrency = aggregates.clamp(1, MOST_MESSAGES);
        self
    }

    /// Stops receiving while the messages in memory take this much. The default is 64 MiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.settings.config.max_bytes = bytes.max(1);
        self
    }

    /// Acknowledges events of this type, and stores nothing of them.
    ///
    /// # Panics
    /// If the type has a handler.
    pub fn ignore(mut self, event_type: &str) -> Self {
        self.routes.ignore(event_type);
        self
    }

    /// Ignores every type that has no handler, even one that the next release will handle. By
    /// default such events are kept in the inbox as long as markers, and their aggregates go on.
    pub fn ignore_unhandled(mut self) -> Self {
        self.routes.others = Route::Ignored;
        self
    }

    /// Parks events whose type has no handler and is not ignored, so that their aggregates wait.
    pub fn park_unhandled(mut self) -> Self {
        self.routes.others = Route::Single;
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

    /// Reads and routes a message from the broker.
    pub(crate) fn arrival<R>(&self, message: Incoming, receipt: R) -> Arrival<Arc<Delivery>, R> {
        let delivery = self.identify_message(message);
        let route = self.route(&delivery);
        if let Some(event_type) = &delivery.metadata.event_type
            && !self.routes.handles(event_type)
        {
            self.meter.unhandled(event_type, route == Route::Unhandled);
        }
        let (aggregate, bytes) = (delivery.aggregate.clone(), delivery.bytes());
        Arrival { message: Arc::new(delivery), receipt, aggregate, bytes, route }
    }

    pub(crate) fn route(&self, delivery: &Delivery) -> Route {
        match delivery.metadata.event_type.as_deref().map(|name| self.routes.route(name)) {
            Some(route) if route == Route::Ignored || delivery.claim().is_ok() => route,
            // With no type or no id it fails alone, and is parked.
            _ => Route::Single,
        }
    }

    pub(crate) fn identify_message(&self, message: Incoming) -> Delivery {
        let mut metadata = self.complete(Metadata::of(&message), &message);
        // One that has an id already is an event in its own right, whose data may be another event.
        let unwrapped = metadata.id.is_none().then(|| structured::unwrap(&message)).flatten();
        if let Some(unwrapped) = &unwrapped {
            metadata = self.complete(Metadata::of(&unwrapped.event), &message);
        }
        let aggregate = self.store.aggregate_key(metadata.aggregate());
        Delivery { message, unwrapped, metadata, aggregate }
    }

    /// Applies the function that was given to [`identify`](Self::identify).
    fn complete(&self, mut metadata: Metadata, message: &Incoming) -> Metadata {
        if let Some(extractor) = &self.extractor
            && catch_unwind(AssertUnwindSafe(|| extractor(message, &mut metadata))).is_err()
        {
            // The extractor stopped halfway, so the id and source may be another event's. Without
            // an id the message is parked, and not dropped as a duplicate.
            metadata.id = None;
        }
        metadata
    }
}

impl<S: InboxStore> fmt::Debug for Consumer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("name", &self.store.consumer())
            .field("handles", &self.routes.types())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
