//! Child processes, and what Linux says they use.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// A child that is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    pid: u32,
    home: TempDir,
}

impl Process {
    /// Runs `command` in `home`, where its output goes too.
    pub fn spawn(mut command: Command, home: TempDir) -> Result<Self> {
        let log = File::create(home.path().join("log"))?;
        command.current_dir(&home).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let program = command.as_std().get_program().to_owned();
        let child = command.kill_on_drop(true).spawn();
        let child = child.with_context(|| format!("cannot run {program:?}; use scripts/bench"))?;
        Ok(Self { pid: child.id().context("it has ended already")?, child, home })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    pub fn check_alive(&mut self) -> Result<()> {
        if let Some(status) = self.child.try_wait()? {
            let log = self.log();
            let mut last: Vec<_> = log.lines().rev().take(8).collect();
            last.reverse();
            bail!("the process ended with {status}: {}", last.join(" "));
        }
        Ok(())
    }

    /// Waits for it to succeed, and returns its peak memory in megabytes, as last seen.
    pub async fn finish(mut self) -> Result<f64> {
        let mut peak = 0.0;
        let status = loop {
            peak = self.usage().map_or(peak, |usage| usage.peak_megabytes);
            if let Ok(status) = timeout(Duration::from_millis(20), self.child.wait()).await {
                break status?;
            }
        };
        if status.success() { Ok(peak) } else { self.check_alive().map(|()| peak) }
    }

    pub async fn signal(&mut self, name: &str) -> Result<()> {
        // The pid of a child that has been reaped may be another process's by now.
        self.check_alive()?;
        let kill = format!("kill -s {name} {}", self.pid);
        ensure!(Command::new("sh").args(["-c", &kill]).status().await?.success(), "{kill} failed");
        Ok(())
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.pid)
    }
}

pub(crate) struct Usage {
    pub cpu_seconds: f64,
    pub megabytes: f64,
    pub peak_megabytes: f64,
    pub sockets: usize,
}

impl Usage {
    pub fn of(pid: u32) -> Result<Self> {
        const TICKS_A_SECOND: f64 = 100.0;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let (_, fields) = stat.rsplit_once(')').context("cannot read /proc")?;
        let user_and_system = fields.split_whitespace().skip(11).take(2);
        let ticks = user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let megabytes = |name| -> Result<f64> {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            let kibibytes = line.context("the process has ended")?.trim_end_matches("kB").trim();
            Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
        };
        let files = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
        let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
        Ok(Self {
            cpu_seconds: ticks / TICKS_A_SECOND,
            megabytes: megabytes("VmRSS:")?,
            peak_megabytes: megabytes("VmHWM:")?,
            sockets: targets.filter(|to| to.to_string_lossy().starts_with("socket:")).count(),
        })
    }
}
