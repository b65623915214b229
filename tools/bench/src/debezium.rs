//! Debezium's Postgres connector with its outbox event router, on standalone Kafka Connect.

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use tokio::process::Command;

use crate::broker::Destination;
use crate::database::Db;
use crate::events::Events;
use crate::lab::{Lab, server_url, unique_name, until, watch};
use crate::options::{Broker, Database};
use crate::process::Measured;
use crate::report::{Figures, Metric};

pub(crate) const NAME: &str = "Debezium, tuned";

/// The outbox table of Debezium's manual, with `json` for `jsonb`: it is cheaper, and keeps bytes.
const TABLE: &str = "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), \
    aggregate_type varchar(255) NOT NULL, aggregate_id varchar(255) NOT NULL, \
    event_type varchar(255) NOT NULL, payload json); \
    CREATE PUBLICATION debezium FOR TABLE outbox WITH (publish = 'insert')";

/// It gets the best settings for whichever is being measured.
#[derive(Clone, Copy)]
pub(crate) enum Tuning {
    Throughput,
    Latency,
}

pub(crate) struct Debezium {
    pub db: Db,
    pub child: Measured,
}

impl Debezium {
    /// Starts it and warms it up. Its slot is dropped at the end of the current scope.
    ///
    /// Nothing else should be timed in that scope: the slot reads the whole server's log.
    pub async fn start(lab: &Lab, tuning: Tuning) -> Result<Self> {
        let db = Db::create(lab, Database::Postgres).await?;
        db.run(TABLE).await?;
        let mut debezium = Self::launch(lab, db, tuning, &[String::new()]).await?;
        lab.scope(debezium.drain(lab, &lab.exactly(lab.options.debezium_warmup))).await?;
        Ok(debezium)
    }

    /// Runs one worker, with a connector for each of `connectors`, which overrides properties.
    async fn launch(lab: &Lab, db: Db, tuning: Tuning, connectors: &[String]) -> Result<Self> {
        let jars = lab.options.debezium_jars.as_ref().and_then(|path| path.canonicalize().ok());
        let jars =
            jars.context("Debezium's jars are missing; use scripts/bench or scripts/test")?;
        let (java, overrides): (Vec<_>, Vec<_>) =
            lab.options.debezium_option.iter().cloned().partition(|text| text.starts_with('-'));
        let home = tempfile::tempdir()?;
        let mut command = Command::new("java");
        command.arg("-cp").arg(jars.join("*")).args(["-Xmx256m", "-XX:+UseParallelGC"]);
        command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error").args(java);
        // The worker and the first connector each take their own properties from the one file.
        command.args(["org.apache.kafka.connect.cli.ConnectStandalone", "0.properties"]);
        for (index, own) in connectors.iter().enumerate() {
            let file = format!("{index}.properties");
            let properties = [properties(&db, tuning)?, overrides.join("\n"), own.clone()];
            std::fs::write(home.path().join(&file), properties.join("\n"))?;
            command.arg(file);
        }
        let mut debezium = Self { db, child: Measured::spawn(command, home)? };
        until("Debezium is streaming", async || {
            debezium.check_alive()?;
            Ok(debezium.db.streams().await? >= connectors.len())
        })
        .await?;
        Ok(debezium)
    }

    /// The worker outlives a connector that has failed.
    pub fn check_alive(&mut self) -> Result<()> {
        self.child.process.check_alive()?;
        let log = self.child.process.log();
        let mut errors = log.lines().skip_while(|line| !line.contains("unrecoverable exception"));
        match errors.nth(1) {
            Some(cause) => bail!("Debezium failed: {cause}"),
            None => Ok(()),
        }
    }

    /// A fresh topic, and `events` changed so that the router sends them there.
    pub async fn topic(&self, lab: &Lab, events: &Events) -> Result<(Destination, Events)> {
        self.db.run("TRUNCATE outbox").await?;
        let topic = Destination::create(lab, Broker::Kafka).await?;
        let events = Events { aggregate_type: topic.name.clone(), ..events.clone() };
        Ok((topic, events))
    }

    pub async fn drain(&mut self, lab: &Lab, events: &Events) -> Result<Figures> {
        let (topic, events) = self.topic(lab, events).await?;
        // Frozen, it lets a backlog build up, and yet keeps its compiled code and its connections.
        self.child.process.signal("STOP").await?;
        self.db.load(&events).await?;
        let before = self.child.usage()?;
        self.child.process.signal("CONT").await?;
        let stored = async || self.check_alive().and(topic.stored().await);
        let progress = watch(events.count, stored).await?;
        let after = self.child.usage()?;
        Ok(vec![
            (Metric::Rate, progress.rate),
            (Metric::Memory, after.peak_megabytes),
            (Metric::Cpu, after.cpu_seconds - before.cpu_seconds),
            (Metric::Duplicates, topic.verify(&events).await? as f64),
        ])
    }
}

/// Debezium on tables of the caller's own, for comparing what it sends with what we send.
pub struct Routers(Debezium);

impl Routers {
    /// Runs `schema` in a new database, and starts a connector for each of `connectors`. The
    /// database and the slots are dropped at the end of the current scope.
    pub async fn start(lab: &Lab, schema: &str, connectors: &[String]) -> Result<Self> {
        let db = Db::create(lab, Database::Postgres).await?;
        db.run(schema).await?;
        Ok(Self(Debezium::launch(lab, db, Tuning::Throughput, connectors).await?))
    }

    /// The database's URL.
    pub fn database(&self) -> String {
        self.0.db.url().into()
    }

    /// Fails if the worker or a connector has.
    pub fn check_alive(&mut self) -> Result<()> {
        self.0.check_alive()
    }
}

fn properties(db: &Db, tuning: Tuning) -> Result<String> {
    let (poll, linger, batch) = match tuning {
        Tuning::Throughput => (10, 10, 512 * 1024),
        Tuning::Latency => (1, 0, 64 * 1024),
    };
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().replace('\\', r"\\");
    let url = &db.address;
    Ok(format!(
        "{fixed}
bootstrap.servers={kafka}
producer.linger.ms={linger}
producer.batch.size={batch}
poll.interval.ms={poll}
slot.name={slot}
database.hostname={host}
database.port={port}
database.user={user}
database.password={password}
database.dbname={database}
",
        fixed = include_str!("../debezium.properties"),
        kafka = server_url("TEST_KAFKA_URL")?.authority(),
        slot = unique_name(),
        host = url.host_str().unwrap_or_default(),
        port = url.port().unwrap_or(5432),
        user = decode(url.username()),
        password = decode(url.password().unwrap_or_default()),
        database = url.path().trim_start_matches('/'),
    ))
}
