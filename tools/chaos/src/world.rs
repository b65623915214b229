//! One database and one broker, with their writers, relays and consumers, from start to verdict.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use outbox_chaos::{Evidence, check};
use tokio::process::Command;
use tokio::sync::RwLockWriteGuard;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Options;
use crate::broker::{Broker, DESTINATION, Kind};
use crate::database::{CONSUMER_ROLE, Database, Engine, RELAY_ROLE};
use crate::faults::{BLOCKER, Fault};
use crate::operator::Operator;
use crate::processes::Pair;
use crate::report::{Recovery, Report, name};
use crate::waiting::until;
use crate::writers::{CANARIES, WRITERS, Writers};

/// One for each relay, so that both are at work.
pub const LANES: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Setting {
    PostgresKafka,
    PostgresNats,
    PostgresRabbitmq,
    MysqlKafka,
    MysqlNats,
    MysqlRabbitmq,
}

impl Setting {
    pub fn engine(self) -> Engine {
        match self {
            Self::PostgresKafka | Self::PostgresNats | Self::PostgresRabbitmq => Engine::Postgres,
            _ => Engine::MySql,
        }
    }

    pub fn broker(self) -> Kind {
        match self {
            Self::PostgresKafka | Self::MysqlKafka => Kind::Kafka,
            Self::PostgresNats | Self::MysqlNats => Kind::Nats,
            Self::PostgresRabbitmq | Self::MysqlRabbitmq => Kind::RabbitMq,
        }
    }
}

/// One database and one broker, with the writers, relays and consumers that use them.
pub struct World {
    setting: Setting,
    pub operator: Operator,
    pub relays: Pair,
    pub consumers: Pair,
    pub writers: Arc<Writers>,
    pub database: Database,
    pub broker: Broker,
    pub rng: Rng,
    pub lost_leader: Option<&'static str>,
    /// The rounds in which the Kafka topic gained partitions.
    pub partitions_added: Vec<i64>,
}

/// Runs a world. `programs` is a directory that has both binaries.
pub async fn run(
    setting: Setting,
    options: &Options,
    seed: u64,
    programs: &Path,
) -> Result<Report> {
    let mut world = World::start(setting, options, seed, programs).await?;
    let mut writing = JoinSet::new();
    for _ in 0..WRITERS {
        let (writers, rate, rng) = (world.writers.clone(), options.rate, world.rng.fork());
        writing.spawn(async move { writers.write_steadily(rate, rng).await });
    }
    let mut recoveries = Vec::new();
    // A world that is stuck is still checked, since what it lost tells why.
    let suffered = world.suffer(options, &mut recoveries).await;
    let writers = world.writers.clone();
    let _paused = writers.gate.write().await;
    let drained = world.drain().await;
    let evidence = world.evidence().await?;
    Ok(Report {
        setting,
        events: evidence.committed.len(),
        effects: evidence.effects.len(),
        verdict: check(&evidence, outbox_core::relay::Config::default().window_rows),
        recoveries,
        stuck: suffered.and(drained).err(),
    })
}

impl World {
    async fn start(
        setting: Setting,
        options: &Options,
        seed: u64,
        programs: &Path,
    ) -> Result<Self> {
        let directory = programs.join(name(setting));
        std::fs::create_dir(&directory)?;
        let database = Database::start(setting.engine(), &directory).await?;
        let broker = Broker::start(setting.broker(), &directory).await?;
        let broker_url = broker.service_url()?;
        let service = |program: &str, role: &str, arguments: &[&str]| {
            let mut command = Command::new(programs.join(program));
            // The caller's own settings must not point it at other servers.
            command.env_clear().current_dir(&directory).args(arguments);
            command.env("OUTBOX_DATABASE", database.service_url(role));
            command.env("OUTBOX_BROKER", &broker_url);
            command
        };
        let relay = service("outbox", RELAY_ROLE, &["relay", "--destination", DESTINATION]);
        let consumer = service("outbox-chaos", CONSUMER_ROLE, &["consume"]);
        let operator = Operator {
            program: programs.join("outbox"),
            directory: directory.clone(),
            database: database.url.subscribe(),
        };
        operator.set_lanes(LANES).await?;
        Ok(Self {
            setting,
            operator,
            relays: Pair::start(relay, directory.join("relay"))?,
            consumers: Pair::start(consumer, directory.join("consumer"))?,
            writers: Arc::new(Writers::new(database.pool.subscribe(), options.charged_percent)),
            database,
            broker,
            rng: Rng::with_seed(seed),
            lost_leader: None,
            partitions_added: Vec::new(),
        })
    }

    /// Tells what a fault met or did.
    pub fn note(&self, text: impl Display) {
        eprintln!("{} {}: {text}", name(self.setting), self.writers.round.load(Relaxed));
    }

    async fn suffer(&mut self, options: &Options, log: &mut Vec<Recovery>) -> Result<()> {
        let setting = self.setting;
        let chosen = |fault: &&Fault| options.only.is_empty() || options.only.contains(fault);
        let kinds: Vec<_> =
            Fault::value_variants().iter().filter(chosen).filter(|it| it.suits(setting)).collect();
        // Dealt like cards, so that every kind has its turn before any has another.
        let mut deck = Vec::new();
        for round in 0..options.faults.unwrap_or(kinds.len().max(1)) {
            if deck.is_empty() {
                deck.clone_from(&kinds);
                self.rng.shuffle(&mut deck);
            }
            let fault = *deck.pop().context("none of the chosen faults suits this world")?;
            self.writers.round.store(round.try_into()?, Relaxed);
            let recovery = self.survive(fault).await;
            let recovery = recovery.with_context(|| format!("fault {round}, {}", name(fault)))?;
            let events = self.writers.committed.load(Relaxed);
            self.note(format_args!("{recovery}; {events} events so far"));
            log.push(recovery);
        }
        while self.writers.committed.load(Relaxed) < options.events {
            self.writers.burst(&mut self.rng).await?;
            self.resumes(Instant::now()).await?;
        }
        Ok(())
    }

    async fn survive(&mut self, fault: Fault) -> Result<Recovery> {
        self.both_relays_work().await?;
        // The backlog of one fault must not count in the times of the next.
        self.resumes(Instant::now()).await?;
        let failures = self.writers.failures.load(Relaxed);
        let due = self.strike(fault).await?;
        let resumed = self.resumes(due).await;
        self.relays.check_alive()?;
        self.consumers.check_alive()?;
        self.mend(fault).await?;
        let (relays, consumers) = resumed?;
        // One relay must not hide that the other is stuck.
        self.both_relays_work().await?;
        let failed = self.writers.failures.load(Relaxed) - failures;
        ensure!(
            failed == 0 || fault.hits_writers(),
            "{failed} business transactions failed: {}",
            *self.writers.last_failure.borrow()
        );
        Ok(Recovery { fault, relays, consumers })
    }

    async fn both_relays_work(&self) -> Result<()> {
        let owners = "SELECT count(DISTINCT owner) FROM outbox_lanes";
        let shared = async || Ok(self.database.number(owners).await? == LANES);
        until("each relay has a lane", shared).await.map(drop)
    }

    /// How long after `due` new events are settled in every lane, and have had their effects.
    async fn resumes(&self, due: Instant) -> Result<(Duration, Duration)> {
        let (database, mut attempt, mut last) = (&self.database, 0, 0);
        until("a writer can commit", async || {
            last = database.number("SELECT coalesce(max(position), 0) FROM effects").await?;
            attempt = self.writers.canaries().await?;
            Ok(true)
        })
        .await?;
        let unsettled = unsettled(&format!("event_id LIKE '%-{attempt}'"));
        let relayed =
            until("relays deliver", async || Ok(database.number(&unsettled).await? == 0)).await?;
        let effects =
            format!("SELECT count(*) FROM effects WHERE position > {last} AND attempt = {attempt}");
        let consumed =
            until("consumers work", async || Ok(database.number(&effects).await? >= CANARIES.end))
                .await?;
        Ok((relayed - due, consumed - due))
    }

    /// Pauses the writers until the guard is dropped, and waits until all they wrote is handled.
    pub async fn pause_and_drain(&self) -> Result<RwLockWriteGuard<'_, ()>> {
        let paused = self.writers.gate.write().await;
        self.drain().await?;
        Ok(paused)
    }

    pub async fn drain(&self) -> Result<()> {
        let left = format!(
            "{} + greatest(0, (SELECT count(*) FROM ledger WHERE charged = 1) - (SELECT count(*) FROM effects))",
            unsettled("true")
        );
        let done = async || Ok(self.database.number(&left).await? == 0);
        until("everything is delivered and handled", done).await.map(drop)
    }

    async fn evidence(&self) -> Result<Evidence> {
        let dead = format!(
            "SELECT (SELECT count(*) FROM outbox_events \
                WHERE state IN ('dead', 'discarded') AND event_type <> '{BLOCKER}') \
            + (SELECT count(*) FROM inbox_parked)"
        );
        Ok(Evidence {
            committed: self.database.entries("ledger").await?,
            stored: self.broker.read().await?,
            effects: self.database.entries("effects ORDER BY position").await?,
            dead: self.database.number(&dead).await?.try_into()?,
            partitions_added: self.partitions_added.clone(),
        })
    }
}

fn unsettled(condition: &str) -> String {
    format!(
        "SELECT (SELECT count(*) FROM outbox WHERE {condition}) \
         + (SELECT count(*) FROM outbox_held WHERE {condition}) \
         + (SELECT count(*) FROM outbox_scheduled WHERE {condition})"
    )
}
