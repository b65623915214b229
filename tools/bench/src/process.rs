//! Child processes, and what Linux says they use.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use outbox_harness::Process;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::timeout;

/// A process that is being measured, in a directory that is removed with it.
pub(crate) struct Measured {
    pub process: Process,
    _home: TempDir,
}

impl Measured {
    /// Runs `command` in `home`, where its output goes too.
    pub fn spawn(mut command: Command, home: TempDir) -> Result<Self> {
        let process = Process::spawn(command.current_dir(&home), home.path().join("log"));
        let process = process.context("cannot start a contender; use scripts/bench")?;
        Ok(Self { process, _home: home })
    }

    /// Waits for it to succeed, and returns its peak memory in megabytes, as last seen.
    pub async fn finish(mut self) -> Result<f64> {
        let mut peak = 0.0;
        loop {
            peak = self.usage().map_or(peak, |usage| usage.peak_megabytes);
            if let Ok(ended) = timeout(Duration::from_millis(20), self.process.succeed()).await {
                return ended.map(|()| peak);
            }
        }
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.process.id())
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
