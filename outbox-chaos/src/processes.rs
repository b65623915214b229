//! Two relays or two consumers.

use std::collections::VecDeque;
use std::fs::File;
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
        pair.add()?;
        pair.add()?;
        Ok(pair)
    }

    pub fn add(&mut self) -> Result<()> {
        self.started += 1;
        let log = File::create(self.logs.with_extension(format!("{}.log", self.started)))?;
        self.running.push_back(self.command.stdout(log.try_clone()?).stderr(log).spawn()?);
        Ok(())
    }

    pub async fn kill_one(&mut self) -> Result<()> {
        Ok(self.running.pop_front().context("none is running")?.kill().await?)
    }

    pub async fn freeze_one(&mut self) -> Result<()> {
        self.running.rotate_left(1);
        self.signal_last("STOP").await
    }

    pub async fn thaw(&self) -> Result<()> {
        self.signal_last("CONT").await
    }

    async fn signal_last(&self, signal: &str) -> Result<()> {
        let id = self.running.back().and_then(Child::id).context("it has exited")?;
        output(Command::new("sh").args(["-c", &format!("kill -{signal} {id}")])).await.map(drop)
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
