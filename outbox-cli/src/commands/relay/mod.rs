mod drain;
mod endpoints;
pub mod many;
mod retries;
mod tuning;
mod wire;

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Error, Result, bail};
use outbox_capture_postgres::Capture;
use outbox_core::{Store, Template};
use outbox_relay::{Builder, Config, Relay};
use outbox_sql::SqlStore;
use tracing::info;

use self::tuning::Tuning;
use self::wire::WireSettings;
use crate::broker::{AnyBroker, BrokerSettings};
use crate::database::{Database, promptly};
use crate::settings::values;
use crate::signals::Signals;

/// What Postgres shows a relay's sessions as.
const APPLICATION_NAME: &str = "outbox_relay";

/// Deliver events to a broker; run as many relays as you like
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox relay --database postgres://app@localhost/shop --broker nats://localhost --provision
  outbox relay --database sqlite://shop.db --broker stdout: --drain
  outbox relay --table 'tenant_*.outbox' --destination 'shop.{schema}.{aggregate_type}'
  outbox relay --database-file /run/secrets/database --broker kafka://kafka-1:9093 \\
      --broker-option security.protocol=SSL --destination 'shop.{aggregate_type}'")]
pub struct Args {
    #[command(flatten)]
    pub(super) database: Database,
    #[command(flatten)]
    broker: BrokerSettings,
    /// Create missing topics, the stream or the exchange
    #[arg(long, env = "OUTBOX_PROVISION")]
    provision: bool,
    /// Exit once nothing more can be delivered: 0 if nothing is due, 3 if events are stuck
    #[arg(long, env = "OUTBOX_DRAIN")]
    drain: bool,
    /// How to learn of new events
    #[arg(long, env = "OUTBOX_CAPTURE", value_name = "MODE", default_value = "poll")]
    capture: CaptureMode,
    /// Serve /metrics, /healthz and /readyz at HOST:PORT; :PORT is every interface
    #[arg(long, env = "OUTBOX_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// The longest that stopping may take, after SIGTERM or SIGINT
    #[arg(long, env = "OUTBOX_SHUTDOWN_TIMEOUT", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = values::duration)]
    shutdown_timeout: Duration,
    #[command(flatten)]
    wire: WireSettings,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum CaptureMode {
    /// Look at the table, more often while there is work
    Poll,
    /// Follow Postgres's write-ahead log
    Log,
}

impl Args {
    /// Relays until a signal, the end of the drain, or a failure that waiting cannot mend.
    pub async fn run(self) -> Result<ExitCode> {
        let store = self.database.outbox_store(APPLICATION_NAME)?;
        let broker = self.open_broker(store.outbox().schema())?;
        let mut signals = Signals::listen()?;
        let relay = tokio::select! {
            relay = self.start(store.clone(), broker.clone()) => relay?,
            () = signals.next() => return self.interrupted(),
        };
        let health = relay.health();
        let progress = || health.blocked_by().map_or(Ok(health.published()), Err);
        let outcome = tokio::select! {
            error = self.capture(&relay) => error,
            verdict = drain::watch(&store, progress), if self.drain => verdict,
            error = broker.closed() => Err(error.into()),
            error = file_replaced(&store) => Err(error.into()),
            () = signals.next() => self.interrupted(),
        };
        let stopping = relay.shutdown(self.shutdown_timeout);
        self.finish(outcome, stopping, || health.published(), &mut signals).await
    }

    /// `schema` is that of the only outbox, if there is only one.
    fn open_broker(&self, schema: Option<&str>) -> Result<AnyBroker> {
        let templates = if self.provision { self.tuning.routing.templates() } else { Vec::new() };
        let fill = |it: Template| schema.map_or(it.clone(), |schema| it.in_schema(schema));
        self.broker.open(&Vec::from_iter(templates.into_iter().map(fill)))
    }

    fn configure<S, B>(&self, builder: Builder<S, B>, config: Config) -> Result<Builder<S, B>> {
        Ok(builder.config(config).name(&self.tuning.name).wire(self.wire.wire()?))
    }

    /// Waits for the shutdown, unless a second signal cuts it short.
    async fn finish(
        &self,
        outcome: Result<ExitCode>,
        stopping: impl Future<Output = Result<(), outbox_relay::Error>>,
        published: impl Fn() -> u64,
        signals: &mut Signals,
    ) -> Result<ExitCode> {
        let stopped = tokio::select! {
            stopped = stopping => stopped,
            () = signals.next() => Err(outbox_relay::Error::Unsettled),
        };
        info!(published = published(), "the relay has stopped");
        let code = outcome?;
        // A drain's verdict comes from the database, which has recorded whatever was settled.
        if !self.drain {
            stopped?;
        }
        Ok(code)
    }

    async fn start(&self, store: SqlStore, broker: AnyBroker) -> Result<Relay> {
        // The library would wait for the database. Here a wrong address is the likelier cause.
        promptly(store.check()).await?;
        let config =
            self.tuning.config()?.in_schema(store.outbox().schema()).map_err(Error::msg)?;
        let builder = self.configure(Relay::builder(store.clone(), broker), config)?;
        match &self.listen {
            Some(address) => endpoints::start(address, builder, &store).await,
            None => Ok(builder.start().await?),
        }
    }

    /// Captures until dropped, and ends only if it cannot start.
    async fn capture(&self, relay: &Relay) -> Result<ExitCode> {
        let _capture = match self.capture {
            CaptureMode::Poll => None,
            CaptureMode::Log => {
                let (url, table) = (self.database.url()?, self.database.table());
                Some(Capture::from_url(url, table, relay.nudger()).await?)
            }
        };
        pending().await
    }

    fn interrupted(&self) -> Result<ExitCode> {
        if self.drain {
            bail!("stopped by a signal before the outbox was drained; the rest stays in it");
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Ends if a SQLite file is replaced or removed, which only a restart can mend.
async fn file_replaced(store: &SqlStore) -> outbox_sql::Error {
    loop {
        if let Err(error) = store.check_file() {
            return error;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
