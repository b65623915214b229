//! A command that prints a secret. No error quotes its words or its output: either may be secret.

use std::process::Stdio;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use outbox_core::Secret;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::without_line_end;

/// Connections come in bursts, and a cloud's tool takes a second and a hundred megabytes to run.
const REUSE_FOR: Duration = Duration::from_secs(1);
const MAX_OUTPUT_BYTES: u64 = 64 * 1024;
const SHELL_OPERATORS: [&str; 8] = ["|", "||", "&&", ";", "<", ">", "2>&1", "2>/dev/null"];

/// Clones share their runs.
#[derive(Clone)]
pub struct SecretCommand {
    program: String,
    arguments: Vec<String>,
    /// Locked while it runs.
    last_run: Arc<Mutex<Option<Run>>>,
}

struct Run {
    ended: Instant,
    printed: Result<String, String>,
}

impl FromStr for SecretCommand {
    type Err = anyhow::Error;

    /// Splits the words as a shell would, but expands nothing.
    fn from_str(line: &str) -> Result<Self> {
        let words = shlex::split(line).context("a quote in the command is not closed")?;
        let Some((program, arguments)) = words.split_first() else { bail!("the command is empty") };
        ensure!(
            !words.iter().any(|word| SHELL_OPERATORS.contains(&word.as_str())),
            "the command runs without a shell, so put a pipe or a redirection in a script"
        );
        Ok(Self { program: program.clone(), arguments: arguments.into(), last_run: Arc::default() })
    }
}

impl SecretCommand {
    /// Reads `KEY=COMMAND`.
    pub fn for_option(text: &str) -> Result<(String, Self)> {
        let (key, line) = text.split_once('=').context("write it as KEY=COMMAND")?;
        Ok((key.trim().into(), line.parse()?))
    }

    pub fn secret(&self) -> Secret {
        let command = self.clone();
        Secret::new(move || command.clone().recent_output())
    }

    async fn recent_output(self) -> Result<String, String> {
        let mut last_run = self.last_run.lock().await;
        if let Some(run) = last_run.as_ref().filter(|run| run.ended.elapsed() < REUSE_FOR) {
            return run.printed.clone();
        }
        let printed = self.run().await.map_err(|error| format!("{error:#}"));
        last_run.insert(Run { ended: Instant::now(), printed }).printed.clone()
    }

    /// [`Secret`] drops this at its deadline, which kills the process.
    async fn run(&self) -> Result<String> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().context("its command cannot be started")?;
        let stdout = child.stdout.take().context("its command has no output")?;
        let mut output = Vec::new();
        let length = stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
        ensure!((length as u64) < MAX_OUTPUT_BYTES, "its command prints far more than a secret");
        let status = child.wait().await?;
        ensure!(status.success(), "its command failed ({status}); run it by hand to see why");
        let text = String::from_utf8(output).ok().context("its command's output is not UTF-8")?;
        let secret = without_line_end(text.trim_start_matches('\u{feff}'));
        ensure!(!secret.is_empty(), "its command printed nothing");
        Ok(secret)
    }
}
