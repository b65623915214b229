//! A private set of servers, run by `scripts/servers`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use outbox_harness::output;
use tokio::process::Command;
use url::Url;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/servers");

/// Stopped when it is dropped. Its logs stay.
pub struct Servers {
    directory: PathBuf,
    pub names: &'static [&'static str],
    variables: HashMap<String, String>,
}

impl Servers {
    pub async fn start(
        parent: &Path,
        names: &'static [&'static str],
        settings: &[(String, String)],
    ) -> Result<Self> {
        // Always a new directory, so that no fault can reach servers that someone else uses.
        let prefix = format!("{}.", names[0]);
        let directory = tempfile::Builder::new().prefix(&prefix).tempdir_in(parent)?.keep();
        let mut servers = Self { directory, names, variables: HashMap::new() };
        output(servers.script("start", names).envs(settings.iter().cloned())).await?;
        for line in output(&mut servers.script("env", names)).await?.lines() {
            if let Some((name, value)) = line.trim_start_matches("export ").split_once('=') {
                servers.variables.insert(name.into(), value.replace('\\', ""));
            }
        }
        Ok(servers)
    }

    pub fn variable(&self, name: &str) -> &str {
        &self.variables[name]
    }

    pub fn url(&self, name: &str) -> Result<Url> {
        Ok(self.variable(name).parse()?)
    }

    pub fn program(&self, name: &str) -> Command {
        Command::new(self.directory.join("bin").join(name))
    }

    pub async fn crash(&self, names: &[&str]) -> Result<()> {
        output(&mut self.script("crash", names)).await.map(drop)
    }

    pub async fn restart(&self, names: &[&str]) -> Result<()> {
        output(&mut self.script("restart", names)).await.map(drop)
    }

    fn script(&self, action: &str, names: &[&str]) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(action).args(names).env("TEST_SERVERS_DIR", &self.directory);
        command
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        let stopped = self.script("stop", self.names).into_std().status();
        if !stopped.is_ok_and(|status| status.success()) {
            eprintln!("could not stop the servers in {}", self.directory.display());
        }
    }
}
