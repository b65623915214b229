//! Two relays or two consumers.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use outbox_harness::Process;
use tokio::process::Command;

/// Two processes of one command: relays, or consumers. They are killed when this is dropped.
pub struct Pair {
    command: Command,
    /// The path of each log, less its number.
    logs: PathBuf,
    started: usize,
    /// The one that was left alone longest comes first, so it is likely to be the active one.
    running: VecDeque<Process>,
}

impl Pair {
    pub fn start(command: Command, logs: PathBuf) -> Result<Self> {
        let mut pair = Self { command, logs, started: 0, running: VecDeque::new() };
        pair.add_all()?;
        Ok(pair)
    }

    pub fn add_all(&mut self) -> Result<()> {
        self.add()?;
        self.add()
    }

    pub fn add(&mut self) -> Result<()> {
        self.started += 1;
        let log = self.log(self.started);
        self.running.push_back(Process::spawn(&mut self.command, log)?);
        Ok(())
    }

    pub async fn kill_one(&mut self) -> Result<()> {
        self.running.pop_front().context("none is running")?.kill().await
    }

    pub async fn kill_all(&mut self) -> Result<()> {
        self.check_alive()?;
        self.kill_one().await?;
        self.kill_one().await
    }

    pub async fn freeze_one(&mut self) -> Result<()> {
        self.running.rotate_left(1);
        send("STOP", self.running.back()).await
    }

    pub async fn freeze_all(&self) -> Result<()> {
        send("STOP", &self.running).await
    }

    pub async fn thaw(&self) -> Result<()> {
        send("CONT", &self.running).await
    }

    /// How often `text` is in the logs of all that have run.
    pub fn times_logged(&self, text: &str) -> Result<usize> {
        let count = |number| -> Result<usize> {
            Ok(String::from_utf8_lossy(&fs::read(self.log(number))?).matches(text).count())
        };
        (1..=self.started).map(count).sum()
    }

    fn log(&self, number: usize) -> PathBuf {
        self.logs.with_extension(format!("{number}.log"))
    }

    /// Fails if a process has ended by itself: nobody may need a restart.
    pub fn check_alive(&mut self) -> Result<()> {
        self.running.iter_mut().try_for_each(Process::check_alive)
    }
}

async fn send(signal: &str, processes: impl IntoIterator<Item = &Process>) -> Result<()> {
    for process in processes {
        process.signal(signal).await?;
    }
    Ok(())
}
