//! Two relays or two consumers.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use tokio::process::{Child, Command};

use crate::servers::output;

/// Its processes are killed when it is dropped.
pub struct Pair {
    command: Command,
    /// The path of each log, less its number.
    logs: PathBuf,
    started: usize,
    /// The one that was left alone longest comes first, so it is likely to be the active one.
    running: VecDeque<Child>,
}

impl Pair {
    pub fn start(mut command: Command, logs: PathBuf) -> Result<Self> {
        command.stdin(Stdio::null()).kill_on_drop(true);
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
        let log = File::create(self.log(self.started))?;
        self.running.push_back(self.command.stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    pub async fn kill_one(&mut self) -> Result<()> {
        Ok(self.running.pop_front().context("none is running")?.kill().await?)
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
        for child in &mut self.running {
            if let Some(status) = child.try_wait()? {
                bail!("a process ended by itself ({status}); see {}.*", self.logs.display());
            }
        }
        Ok(())
    }
}

async fn send(signal: &str, children: impl IntoIterator<Item = &Child>) -> Result<()> {
    for child in children {
        let id = child.id().context("it has exited")?;
        output(Command::new("sh").args(["-c", &format!("kill -{signal} {id}")])).await?;
    }
    Ok(())
}
