//! An adapter of any kind, as a trait object.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use outbox_broker_common::Adapter;
use outbox_core::run::Run;
use outbox_core::{Broker, BrokerError, Finding, Outcome, Outgoing};

/// Clones share one adapter. Each publish costs one more allocation, for its future.
#[derive(Clone)]
pub struct AnyBroker(Arc<dyn DynAdapter>);

impl AnyBroker {
    pub(super) fn new(adapter: impl DynAdapter + 'static) -> Self {
        Self(Arc::new(adapter))
    }

    /// See [`Adapter::diagnose`].
    pub async fn diagnose(&self, destinations: &[String]) -> Result<Vec<Finding>, BrokerError> {
        self.0.diagnose(destinations).await
    }

    /// See [`Adapter::retention`].
    pub async fn retention(&self, destination: &str) -> Result<Option<Duration>, BrokerError> {
        self.0.retention(destination).await
    }

    /// See [`Adapter::closed`].
    pub async fn closed(&self) -> BrokerError {
        self.0.closed().await
    }
}

impl Broker for AnyBroker {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        self.0.publish(message).await
    }

    fn send(&self, run: Run<'_>) -> usize {
        self.0.send(run)
    }

    async fn probe(&self) -> Result<(), BrokerError> {
        self.0.probe().await
    }
}

pub(super) type Reply<'a, T> = BoxFuture<'a, Result<T, BrokerError>>;

/// [`Adapter`] with its futures boxed, as a trait object needs them.
pub(super) trait DynAdapter: Send + Sync {
    fn publish<'a>(&'a self, message: &'a Outgoing) -> BoxFuture<'a, Outcome>;
    fn send(&self, run: Run<'_>) -> usize;
    fn probe(&self) -> Reply<'_, ()>;
    fn diagnose<'a>(&'a self, destinations: &'a [String]) -> Reply<'a, Vec<Finding>>;
    fn retention<'a>(&'a self, destination: &'a str) -> Reply<'a, Option<Duration>>;
    fn closed(&self) -> BoxFuture<'_, BrokerError>;
}

impl<A: Adapter> DynAdapter for A {
    fn publish<'a>(&'a self, message: &'a Outgoing) -> BoxFuture<'a, Outcome> {
        Box::pin(Broker::publish(self, message))
    }

    fn send(&self, run: Run<'_>) -> usize {
        Broker::send(self, run)
    }

    fn probe(&self) -> Reply<'_, ()> {
        Box::pin(Broker::probe(self))
    }

    fn diagnose<'a>(&'a self, destinations: &'a [String]) -> Reply<'a, Vec<Finding>> {
        Box::pin(Adapter::diagnose(self, destinations))
    }

    fn retention<'a>(&'a self, destination: &'a str) -> Reply<'a, Option<Duration>> {
        Box::pin(Adapter::retention(self, destination))
    }

    fn closed(&self) -> BoxFuture<'_, BrokerError> {
        Box::pin(Adapter::closed(self))
    }
}
