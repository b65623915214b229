//! Child processes, and what Linux says they use.

use std::fs;
use std::path::PathBuf;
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
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let megabytes = |name| -> Result<f64> {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            let kibibytes = line.context("the process has ended")?.trim_end_matches("kB").trim();
            Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
        };
        let files = open_files(pid);
        Ok(Self {
            cpu_seconds: Stat::of(pid)?.cpu_seconds,
            megabytes: megabytes("VmRSS:")?,
            peak_megabytes: megabytes("VmHWM:")?,
            sockets: files.iter().filter(|to| to.to_string_lossy().starts_with("socket:")).count(),
        })
    }
}

/// A process's line in `/proc`.
pub(crate) struct Stat {
    pub parent: u32,
    pub cpu_seconds: f64,
    pub ended_children_cpu_seconds: f64,
}

impl Stat {
    pub fn of(pid: u32) -> Result<Self> {
        const TICKS_A_SECOND: f64 = 100.0;
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let (_, after_name) = stat.rsplit_once(')').context("cannot read /proc")?;
        let field = |index| after_name.split_whitespace().nth(index).context("cannot read /proc");
        let seconds = |index| anyhow::Ok(field(index)?.parse::<f64>()? / TICKS_A_SECOND);
        Ok(Self {
            parent: field(1)?.parse()?,
            cpu_seconds: seconds(11)? + seconds(12)?,
            ended_children_cpu_seconds: seconds(13)? + seconds(14)?,
        })
    }
}

pub(crate) fn process_ids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The names of a process's open files and sockets; none if it has ended or is not ours to see.
pub(crate) fn open_files(pid: u32) -> Vec<PathBuf> {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.filter_map(|file| fs::read_link(file.path()).ok()).collect()
}
