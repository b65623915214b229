//! A broker whose URL is in a file, and is read again when it stops working.
//!
//! Not sooner: a file may get its new password before the server does.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use outbox_broker_common::Adapter;
use outbox_core::run::Run;
use outbox_core::{BrokerError, Finding, Outcome, Outgoing, Template};
use tokio::time::timeout;
use tracing::info;

use super::BrokerSettings;
use super::any::{DynAdapter, Reply};

const CHECK_CLOSED_FOR: Duration = Duration::from_secs(1);

pub(super) struct Renewed<A> {
    settings: BrokerSettings,
    provision: Vec<Template>,
    current: RwLock<Current<A>>,
}

struct Current<A> {
    url: String,
    adapter: Arc<A>,
}

impl<A: Adapter> Renewed<A> {
    pub fn open(settings: &BrokerSettings, url: &str, provision: &[Template]) -> Result<Self> {
        let adapter = Arc::new(settings.set_up(url, provision)?);
        let current = RwLock::new(Current { url: url.into(), adapter });
        Ok(Self { settings: settings.clone(), provision: provision.into(), current })
    }

    fn current(&self) -> RwLockReadGuard<'_, Current<A>> {
        self.current.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn adapter(&self) -> Arc<dyn DynAdapter> {
        self.current().adapter.clone()
    }

    /// Tells whether the file has another URL now. What is under way ends on the old adapter, just
    /// as on an old connection.
    fn renew(&self) -> Result<bool> {
        let url = self.settings.url()?;
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        if url == current.url {
            return Ok(false);
        }
        let adapter = Arc::new(self.settings.set_up(&url, &self.provision)?);
        *current = Current { url, adapter };
        info!("--broker-file has a new URL, which is used from now on");
        Ok(true)
    }
}

impl<A: Adapter> DynAdapter for Renewed<A> {
    fn publish<'a>(&'a self, message: &'a Outgoing) -> BoxFuture<'a, Outcome> {
        Box::pin(async { self.adapter().publish(message).await })
    }

    fn send(&self, run: Run<'_>) -> usize {
        DynAdapter::send(&*self.current().adapter, run)
    }

    /// The relay probes whenever nothing is being acknowledged.
    fn probe(&self) -> Reply<'_, ()> {
        Box::pin(async {
            let Err(failure) = self.adapter().probe().await else { return Ok(()) };
            match self.renew() {
                Ok(true) => self.adapter().probe().await,
                Ok(false) => Err(failure),
                Err(error) => Err(BrokerError::Misconfigured(format!("{failure}; and {error:#}"))),
            }
        })
    }

    fn diagnose<'a>(&'a self, destinations: &'a [String]) -> Reply<'a, Vec<Finding>> {
        Box::pin(async { self.adapter().diagnose(destinations).await })
    }

    fn retention<'a>(&'a self, destination: &'a str) -> Reply<'a, Option<Duration>> {
        Box::pin(async { self.adapter().retention(destination).await })
    }

    fn closed(&self) -> BoxFuture<'_, BrokerError> {
        // Waiting on the adapter would keep it, and its connections, once it has been replaced.
        Box::pin(async {
            loop {
                let closed = timeout(CHECK_CLOSED_FOR, self.adapter().closed()).await;
                if let Ok(error) = closed {
                    return error;
                }
            }
        })
    }
}
