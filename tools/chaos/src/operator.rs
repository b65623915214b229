//! The `outbox` commands that a person would run.

use std::path::PathBuf;

use anyhow::{Context, Result};
use outbox_harness::output;
use serde_json::Value;
use tokio::process::Command;
use tokio::sync::watch;
use url::Url;

pub struct Operator {
    pub program: PathBuf,
    pub directory: PathBuf,
    /// The owner's URL of whichever server is the primary.
    pub database: watch::Receiver<Url>,
}

impl Operator {
    pub async fn run(&self, arguments: &[&str]) -> Result<()> {
        output(&mut self.command(arguments)).await.map(drop)
    }

    pub async fn set_lanes(&self, lanes: i64) -> Result<()> {
        self.run(&["configure", "--lanes", &lanes.to_string()]).await
    }

    /// What `outbox doctor` says to do about one of its checks, if anything.
    pub async fn fix_for(&self, check: &str) -> Result<Option<String>> {
        // Its exit status also tells of other checks.
        let ran = self.command(&["doctor", "--json"]).output().await?;
        let report: Value = serde_json::from_slice(&ran.stdout)
            .with_context(|| format!("doctor failed: {}", String::from_utf8_lossy(&ran.stderr)))?;
        let findings = report["findings"].as_array().into_iter().flatten();
        let mut chosen = findings.filter(|finding| finding["check"] == check);
        let finding = chosen.next().with_context(|| format!("no {check} finding in {report}"))?;
        Ok(finding["fix"].as_str().map(String::from))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        // The caller's own settings must not point it at other servers.
        command.env_clear().env("OUTBOX_DATABASE", self.database.borrow().as_str());
        command.current_dir(&self.directory).args(arguments).kill_on_drop(true);
        command
    }
}
