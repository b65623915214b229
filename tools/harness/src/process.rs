//! Child processes.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::{Child, Command};

/// How many of its log's last lines are quoted when a process ends unexpectedly.
const QUOTED_LINES: usize = 8;

/// A child process that writes to a log file. It is killed when this is dropped.
pub struct Process {
    child: Child,
    id: u32,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with all its output going to the new file `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::create(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).kill_on_drop(true);
        let child = command.spawn().with_context(|| format!("cannot run {}", program(command)))?;
        Ok(Self { id: child.id().context("it has ended already")?, child, log })
    }

    /// The operating system's id for it.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// All that it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Fails if it has ended, and quotes the end of its log.
    pub fn check_alive(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join(" ");
        bail!("a process ended by itself with {status}; {} ends: {last}", self.log.display())
    }

    /// Waits for it to end, and fails unless it succeeded. Safe to cancel.
    pub async fn succeed(&mut self) -> Result<()> {
        if self.child.wait().await?.success() { Ok(()) } else { self.check_alive() }
    }

    /// Sends it a signal, such as `STOP` or `CONT`.
    pub async fn signal(&self, name: &str) -> Result<()> {
        // Not `self.id`: once the child has been reaped, that may be another process's.
        let id = self.child.id().context("the process has ended")?;
        output(Command::new("sh").args(["-c", &format!("kill -s {name} {id}")])).await.map(drop)
    }

    /// Kills it, and waits until it is gone.
    pub async fn kill(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }
}

/// Runs a command to its end, and returns what it printed.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = program(command);
    let ran = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    ensure!(ran.status.success(), "{program} failed: {}", String::from_utf8_lossy(&ran.stderr));
    Ok(String::from_utf8(ran.stdout)?)
}

fn program(command: &Command) -> String {
    command.as_std().get_program().display().to_string()
}
