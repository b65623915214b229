//! A private set of servers, run by `scripts/servers`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use url::Url;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers");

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

/// Runs a command to its end, and returns what it printed.
pub async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let ran = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let ran = ran.with_context(|| format!("cannot run {program}"))?;
    ensure!(ran.status.success(), "{program} failed: {}", String::from_utf8_lossy(&ran.stderr));
    Ok(String::from_utf8(ran.stdout)?)
}

/// A URL's `host:port`.
pub fn address(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}
