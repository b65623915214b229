//! `outbox relay` for many outboxes, as a [`Fleet`].

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use futures_util::future::select_all;
use outbox_core::{Broker, BrokerError, StoreSet};
use outbox_relay::{Fleet, Health};
use outbox_sql::SqlStores;
use prometheus_client::registry::Registry;
use tracing::{Instrument, error_span, warn};

use super::{APPLICATION_NAME, Args, CaptureMode, drain, endpoints};
use crate::broker::AnyBroker;
use crate::database::promptly;
use crate::listen;
use crate::signals::Signals;
use crate::targets::{Targets, existing};

/// One database's outboxes, and where their events go.
struct Source<'a> {
    args: &'a Args,
    stores: SqlStores,
    broker: AnyBroker,
}

/// Relays until a signal or the end of the drain. The process's own settings are alike in `all`.
pub async fn run(all: Vec<Args>) -> Result<ExitCode> {
    let Some(process) = all.first() else { return Ok(ExitCode::SUCCESS) };
    let open = |args| Source::open(args).with_context(|| args.database.title());
    let sources = all.iter().map(open).collect::<Result<Vec<_>>>()?;
    let mut signals = Signals::listen()?;
    let (fleet, healths) = tokio::select! {
        started = start(process, &sources) => started?,
        () = signals.next() => return process.interrupted(),
    };
    let published = || healths.iter().map(Health::published).sum::<u64>();
    let closed = select_all(sources.iter().map(|source| Box::pin(source.broker.closed())));
    let outcome = tokio::select! {
        verdict = drain_all(&sources, &fleet, &healths), if process.drain => verdict,
        (error, ..) = closed => Err(error.into()),
        () = signals.next() => process.interrupted(),
    };
    let stopping = fleet.shutdown(process.shutdown_timeout);
    process.finish(outcome, stopping, published, &mut signals).await
}

impl<'a> Source<'a> {
    fn open(args: &'a Args) -> Result<Self> {
        ensure!(
            args.capture == CaptureMode::Poll,
            "log capture follows one outbox, and there are many; leave out --capture log"
        );
        let stores = args.database.stores(APPLICATION_NAME)?;
        let stores = stores.watched_through(args.database.outbox_pool(APPLICATION_NAME)?);
        Ok(Self { args, stores, broker: args.open_broker(None)? })
    }

    /// Fails on what is more likely a mistake in the settings than an outage.
    async fn check(&self) -> Result<()> {
        let found = promptly(self.stores.find()).await?;
        if found.is_empty() {
            warn!("{}; waiting for one", self.args.database.none_matches());
        }
        match self.broker.probe().await {
            Err(error @ BrokerError::Misconfigured(_)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

async fn start(process: &Args, sources: &[Source<'_>]) -> Result<(Fleet, Vec<Health>)> {
    // Among several databases, one that is down must not keep the others from starting.
    if let [only] = sources {
        only.check().await?;
    }
    // First, so that a port in use fails the start before any event is in flight.
    let listener = match &process.listen {
        Some(address) => Some(listen::bind(address).await?),
        None => None,
    };
    let mut builders = Vec::new();
    for Source { args, stores, broker } in sources {
        let builder = Fleet::builder(stores.clone(), broker.clone());
        builders.push(args.configure(builder, args.tuning.config()?)?);
    }
    let mut fleet = Fleet::new();
    let healths = builders.into_iter().map(|it| fleet.add(it)).collect::<Result<Vec<_>, _>>()?;
    if let Some(listener) = listener {
        let mut registry = Registry::default();
        let stores = Vec::from_iter(sources.iter().map(|source| source.stores.clone()));
        SqlStores::metrics(&stores, &mut registry);
        fleet.metrics(&mut registry);
        endpoints::serve(listener, registry, healths.clone())?;
    }
    Ok((fleet, healths))
}

/// Waits for each outbox in turn, while the fleet works on them all. The exit code is the worst.
async fn drain_all(sources: &[Source<'_>], fleet: &Fleet, healths: &[Health]) -> Result<ExitCode> {
    let mut targets = Targets::list(sources.iter().map(|it| &it.args.database), async |database| {
        // On the fleet's pool, so that there are no more connections.
        let source = sources.iter().find(|source| source.stores.database() == database.name());
        existing(database, &source.context("a database has no relay")?.stores).await
    })
    .await;
    let mut code = ExitCode::SUCCESS;
    for target in std::mem::take(&mut targets.found) {
        let health = &healths[target.database];
        let published_before = health.published();
        let progress = || {
            let own = fleet.blocked().into_iter().find(|(name, _)| *name == target.name);
            match own.map(|(_, cause)| cause).or_else(|| health.blocked_by()) {
                Some(cause) => Err(cause),
                None => Ok(health.published() - published_before),
            }
        };
        let span = error_span!("relay", outbox = target.name);
        let verdict = drain::watch(&target.store, progress).instrument(span).await;
        if let Some((_, verdict)) = targets.note(target, verdict)
            && verdict != ExitCode::SUCCESS
        {
            code = verdict;
        }
    }
    targets.finish().map(|()| code)
}
