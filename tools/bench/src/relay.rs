//! Our relay, in each way that it can be run.

use anyhow::{Context, Result};
use outbox_broker_amqp::Amqp;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_relay::{Nudger, Relay};
use outbox_sql::{Outbox, SqlStore};
use outbox_store_sqlx::AnyPool;
use tokio::process::Command;
use url::Url;

use crate::broker::Destination;
use crate::database::Db;
use crate::lab::{Lab, until};
use crate::options::{Broker, Database};
use crate::process::{Measured, Usage};

pub(crate) const NAME: &str = "outbox";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Polling,
    Log,
    Embedded,
}

impl Mode {
    pub fn all_on(database: Database) -> impl Iterator<Item = Self> {
        let modes = [Self::Polling, Self::Log, Self::Embedded].into_iter();
        modes.filter(move |&mode| mode != Self::Log || database == Database::Postgres)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Polling => "outbox, polling",
            Self::Log => "outbox, log capture",
            Self::Embedded => "outbox, embedded",
        }
    }
}

/// Where a relay finds its servers, directly or through a proxy, and what it sends.
pub(crate) struct Route {
    pub database: Url,
    pub broker: Url,
    /// The binary's `--wire`.
    pub wire: &'static str,
    kind: Broker,
    destination: String,
}

impl Route {
    pub fn new(db: &Db, to: &Destination) -> Self {
        Self {
            database: db.url(),
            broker: to.url.clone(),
            wire: "cloudevents",
            kind: to.kind,
            destination: to.name.clone(),
        }
    }
}

/// The `outbox` binary, pointed at `database`.
pub(crate) fn outbox_command(lab: &Lab, database: &Url) -> Result<Command> {
    let program = match &lab.options.outbox {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find {path:?}"))?,
        None => std::env::current_exe()?.with_file_name("outbox"),
    };
    let mut command = Command::new(program);
    // The caller's own OUTBOX_* settings would change what is measured.
    command.env_clear().env("OUTBOX_DATABASE", database.as_str());
    Ok(command)
}

/// A relay that stops when this is dropped.
pub(crate) enum Running {
    Child(Box<Measured>),
    Embedded(Relay),
}

impl Running {
    pub async fn start(lab: &Lab, mode: Mode, route: &Route) -> Result<Self> {
        if mode == Mode::Embedded {
            let store = Outbox::default().store(AnyPool::open(route.database.as_str())?);
            let (url, name) = (route.broker.as_str(), &route.destination);
            return match route.kind {
                Broker::Kafka => Self::embed(store, Kafka::from_url(url)?, name).await,
                Broker::Nats => Self::embed(store, Nats::from_url(url)?, name).await,
                Broker::Amqp => Self::embed(store, Amqp::from_url(url)?, name).await,
            };
        }
        let mut command = outbox_command(lab, &route.database)?;
        command.env("OUTBOX_BROKER", route.broker.as_str());
        command.args(["relay", "--destination", &route.destination, "--wire", route.wire]);
        if mode == Mode::Log {
            command.args(["--capture", "log"]);
        }
        Ok(Self::Child(Box::new(Measured::spawn(command, tempfile::tempdir()?)?)))
    }

    pub async fn embed(
        store: SqlStore,
        broker: impl outbox_core::Broker + 'static,
        destination: &str,
    ) -> Result<Self> {
        Ok(Self::Embedded(Relay::builder(store, broker).destination(destination)?.start().await?))
    }

    /// Starts a relay, and waits until it would see a commit as soon as it ever will.
    pub async fn ready(lab: &Lab, mode: Mode, db: &Db, route: &Route) -> Result<Self> {
        if mode == Mode::Log {
            db.run("CREATE PUBLICATION outbox_capture FOR TABLE outbox WITH (publish = 'insert')")
                .await?;
        }
        let mut relay = Self::start(lab, mode, route).await?;
        until("the relay is ready", async || {
            relay.check_alive()?;
            let free = db.int("SELECT count(*) FROM outbox_lanes WHERE owner IS NULL").await?;
            Ok(free == 0 && (mode != Mode::Log || db.is_streaming().await?))
        })
        .await?;
        Ok(relay)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        match self {
            Self::Child(child) => child.process.check_alive(),
            Self::Embedded(_) => Ok(()),
        }
    }

    /// For an embedded relay, this is the whole benchmark's.
    pub fn usage(&self) -> Result<Usage> {
        match self {
            Self::Child(child) => child.usage(),
            Self::Embedded(_) => Usage::of(std::process::id()),
        }
    }

    pub fn nudger(&self) -> Option<Nudger> {
        match self {
            Self::Child(_) => None,
            Self::Embedded(relay) => Some(relay.nudger()),
        }
    }
}
