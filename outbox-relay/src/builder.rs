use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::relay::{Config, RetryPolicy, Stuck};
use outbox_core::wire::Wire;
use outbox_core::{Broker, BrokerError, InvalidTemplate, Store, StoreError, StoreSet};
use prometheus_client::registry::Registry;

use crate::metrics::Metrics;
use crate::repeats::Repeats;
use crate::shared::{OnDead, Shared};
use crate::{Error, Relay, deadline};

/// Sets up a [`Relay`], or the relays of one database in a [`Fleet`](crate::Fleet).
/// The defaults suit production.
#[must_use = "a relay does nothing until it is started"]
pub struct Builder<S, B> {
    store: S,
    broker: B,
    config: Config,
    wire: Wire,
    name: String,
    metrics: Metrics,
    on_dead: Option<OnDead>,
}

impl Relay {
    /// Sets up a relay from `store` to `broker`.
    pub fn builder<S: Store + 'static, B: Broker + 'static>(store: S, broker: B) -> Builder<S, B> {
        Builder::new(store, broker)
    }
}

impl<S, B> Builder<S, B> {
    pub(crate) fn new(store: S, broker: B) -> Self {
        Self {
            store,
            broker,
            config: Config::default(),
            wire: Wire::default(),
            name: "relay".into(),
            metrics: Metrics::default(),
            on_dead: None,
        }
    }

    /// Applies each field of `config` that is not at its default, and adds its routes and retry
    /// policies. All else stays as earlier calls have set it.
    pub fn config(mut self, config: Config) -> Self {
        fn set<T: PartialEq>(field: &mut T, given: T, default: T) {
            if given != default {
                *field = given;
            }
        }
        let Config {
            destination,
            routes,
            retry,
            retries,
            window_rows,
            window_bytes,
            lease,
            idle_poll,
        } = config;
        let defaults = Config::default();
        set(&mut self.config.destination, destination, defaults.destination);
        set(&mut self.config.retry, retry, defaults.retry);
        set(&mut self.config.window_rows, window_rows, defaults.window_rows);
        set(&mut self.config.window_bytes, window_bytes, defaults.window_bytes);
        set(&mut self.config.lease, lease, defaults.lease);
        set(&mut self.config.idle_poll, idle_poll, defaults.idle_poll);
        self.config.routes.extend(routes);
        self.config.retries.extend(retries);
        self
    }

    /// Sets where events go. The default is `outbox.event.{aggregate_type}`.
    pub fn destination(mut self, template: &str) -> Result<Self, InvalidTemplate> {
        self.config.destination = template.parse()?;
        Ok(self)
    }

    /// Sets where the events of one type go. Consumers see order only within one destination.
    pub fn route(mut self, event_type: &str, template: &str) -> Result<Self, InvalidTemplate> {
        self.config.routes.insert(event_type.to_owned(), template.parse()?);
        Ok(self)
    }

    /// Sets what messages look like. The default is CloudEvents.
    pub fn wire(mut self, wire: Wire) -> Self {
        self.wire = wire;
        self
    }

    /// Sets what happens to an event that the broker rejects.
    pub fn retry(mut self, policy: RetryPolicy) -> Self {
        self.config.retry = policy;
        self
    }

    /// Sets what happens to rejected events of one type.
    pub fn retry_for(mut self, event_type: &str, policy: RetryPolicy) -> Self {
        self.config.retries.insert(event_type.to_owned(), policy);
        self
    }

    /// Names the relay to operators, by its host, say. A random suffix keeps the name unique.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.chars().filter(|c| !c.is_control()).take(100).collect();
        self
    }

    /// Calls `callback` once an event has been recorded as dead or skipped. It must not block. A
    /// crash can lose the call, but not the record.
    pub fn on_dead(mut self, callback: impl Fn(&Stuck) + Send + Sync + 'static) -> Self {
        self.on_dead = Some(Arc::new(move |_, stuck| callback(stuck)));
        self
    }

    /// Fails on settings that cannot work.
    pub(crate) fn finish(self) -> Result<Shared<S, B>, Error> {
        let Self { store, broker, config, wire, name, metrics, on_dead } = self;
        wire.check().map_err(Error::Config)?;
        if config.window_rows == 0 || config.window_bytes == 0 {
            return Err(Error::Config("the window is empty; give it rows and bytes"));
        }
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&config.lease) {
            return Err(Error::Config("the lease must last from 100 ms to an hour"));
        }
        Ok(Shared {
            store,
            broker,
            config: Arc::new(config),
            wire,
            name: format!("{name}-{:012x}", fastrand::u64(..1 << 48)),
            fleet: None,
            metrics,
            on_dead,
            repeats: Repeats::default(),
            busy_since: Mutex::default(),
            bytes_in_memory: AtomicUsize::new(0),
        })
    }
}

impl<S: StoreSet, B> Builder<S, B> {
    /// Like [`on_dead`](Self::on_dead), and also gives the name of the event's outbox.
    pub fn on_dead_in(mut self, callback: impl Fn(&str, &Stuck) + Send + Sync + 'static) -> Self {
        self.on_dead = Some(Arc::new(callback));
        self
    }
}

impl<S: Store + 'static, B: Broker + 'static> Builder<S, B> {
    /// Adds the relay's metrics to the host's registry.
    pub fn metrics(self, registry: &mut Registry) -> Self {
        self.metrics.register(registry);
        self
    }

    /// Starts the relay in the background.
    ///
    /// It fails on what waiting cannot mend: a wrong schema, grant, password or certificate. During
    /// an outage of the broker or the database it starts, and waits for them.
    pub async fn start(self) -> Result<Relay, Error> {
        let shared = self.finish()?;
        if shared.config.in_schema(None).is_err() {
            return Err(Error::Config(
                "a destination has {schema}, which a fleet fills in; for one outbox, write its name",
            ));
        }
        let Shared { store, broker, .. } = &shared;
        let checked = async {
            match deadline::store(deadline::LEASE_CALL, store.check()).await {
                Err(error @ StoreError::Misconfigured(_)) => Err(Error::Store(error)),
                checked => Ok(checked.is_ok()),
            }
        };
        let probed = async {
            match deadline::probe(broker, 0).await {
                Err(error @ BrokerError::Misconfigured(_)) => Err(Error::Broker(error)),
                _ => Ok(()),
            }
        };
        let (is_checked, ()) = tokio::try_join!(checked, probed)?;
        Ok(Relay::spawn(shared, is_checked))
    }
}
