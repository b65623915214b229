//! A standalone Kafka Connect worker, whose connectors come and go through its REST interface.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::database::Db;
use crate::lab::{Lab, patiently, server_url, unique_name, until};
use crate::ports;
use crate::process::{Measured, Usage};

/// It gets the best settings for whichever is being measured.
#[derive(Clone, Copy)]
pub(crate) enum Tuning {
    Throughput,
    Latency,
}

pub(crate) struct Worker {
    child: Measured,
    /// The worker and its connectors each take from these the ones that they know.
    properties: String,
}

impl Worker {
    /// Starts one that has no connector yet.
    pub async fn start(lab: &Lab, tuning: Tuning) -> Result<Self> {
        let jars = lab.options.debezium_jars.as_ref().and_then(|path| path.canonicalize().ok());
        let jars =
            jars.context("Debezium's jars are missing; use scripts/bench or scripts/test")?;
        let (java, overrides): (Vec<_>, Vec<_>) =
            lab.options.debezium_option.iter().cloned().partition(|text| text.starts_with('-'));
        let properties = shared_properties(tuning)? + &overrides.join("\n");
        let home = tempfile::tempdir()?;
        std::fs::write(home.path().join("worker.properties"), &properties)?;
        let mut command = Command::new("java");
        command.arg("-cp").arg(jars.join("*")).args(["-Xmx256m", "-XX:+UseParallelGC"]);
        command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error").args(java);
        command.args(["org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"]);
        let mut worker = Self { child: Measured::spawn(command, home)?, properties };
        until("Kafka Connect has started", async || {
            worker.check_alive()?;
            Ok(worker.request("GET", "/connectors", "").await.is_ok())
        })
        .await?;
        Ok(worker)
    }

    /// Starts a connector for each of `connectors`, which names it and may override properties.
    /// Returns once they have all reached the end of the log.
    pub async fn connect(&mut self, db: &Db, connectors: &[String]) -> Result<()> {
        for own in connectors {
            let all = [&*database_properties(db), &self.properties, own].join("\n");
            let lines = all.lines().filter(|line| !line.starts_with('#'));
            let config: BTreeMap<_, _> = lines.filter_map(|line| line.split_once('=')).collect();
            let body = serde_json::json!({ "name": config.get("name"), "config": config });
            self.request("POST", "/connectors", &body.to_string()).await?;
        }
        until("Debezium is streaming", async || {
            self.check_alive()?;
            Ok(db.streams().await? >= connectors.len())
        })
        .await
    }

    pub async fn remove(&self, connector: &str) -> Result<()> {
        self.request("DELETE", &format!("/connectors/{connector}"), "").await
    }

    pub async fn freeze(&self) -> Result<()> {
        self.child.process.signal("STOP").await
    }

    pub async fn thaw(&self) -> Result<()> {
        self.child.process.signal("CONT").await
    }

    pub fn usage(&self) -> Result<Usage> {
        self.child.usage()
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

    async fn request(&self, method: &str, path: &str, json: &str) -> Result<()> {
        let port = ports::port_of(self.child.process.id()).context("Kafka Connect has no port")?;
        let request = format!(
            "{method} {path} HTTP/1.0\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{json}",
            json.len()
        );
        let mut answer = String::new();
        patiently(async {
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            socket.write_all(request.as_bytes()).await?;
            socket.read_to_string(&mut answer).await
        })
        .await?;
        let succeeded = answer.split(' ').nth(1).is_some_and(|status| status.starts_with('2'));
        ensure!(succeeded, "Kafka Connect refused {method} {path}: {answer}");
        Ok(())
    }
}

fn shared_properties(tuning: Tuning) -> Result<String> {
    let (poll, linger, batch) = match tuning {
        Tuning::Throughput => (10, 10, 512 * 1024),
        Tuning::Latency => (1, 0, 64 * 1024),
    };
    Ok(format!(
        "{fixed}
bootstrap.servers={kafka}
producer.linger.ms={linger}
producer.batch.size={batch}
poll.interval.ms={poll}
",
        fixed = include_str!("../../debezium.properties"),
        kafka = server_url("TEST_KAFKA_URL")?.authority(),
    ))
}

fn database_properties(db: &Db) -> String {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let url = &db.address;
    format!(
        "slot.name={unique}
topic.prefix={unique}
database.hostname={host}
database.port={port}
database.user={user}
database.password={password}
database.dbname={database}",
        unique = unique_name(),
        host = url.host_str().unwrap_or_default(),
        port = url.port().unwrap_or(5432),
        user = decode(url.username()),
        password = decode(url.password().unwrap_or_default()),
        database = url.path().trim_start_matches('/'),
    )
}
