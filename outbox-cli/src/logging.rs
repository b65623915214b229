//! Everything that goes to stderr: logs, progress bars and the line that explains a failure.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use clap::{Args, ValueEnum};
use indicatif::MultiProgress;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::terminal::inert;

/// Add progress bars here, so that log lines go above them. They show only on a terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Args)]
#[command(next_help_heading = "General options")]
pub struct Logging {
    /// How to write logs to stderr
    #[arg(long, env = "OUTBOX_LOG_FORMAT", global = true, value_name = "FORMAT")]
    #[arg(default_value = "text")]
    log_format: Format,
    /// The least severe logs to write: error, warn, info, debug or trace
    #[arg(long, env = "OUTBOX_LOG_LEVEL", global = true, value_name = "LEVEL")]
    #[arg(default_value = "info")]
    log_level: Level,
    /// Also write the database and broker clients' own logs, which can quote secrets
    #[arg(long, env = "OUTBOX_LOG_CLIENTS", global = true)]
    log_clients: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn start(&self, quiet: bool) {
        let level =
            if quiet && self.log_level == Level::INFO { Level::WARN } else { self.log_level };
        let targets =
            Targets::new().with_target(if self.log_clients { "" } else { "outbox" }, level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(|| AboveBars)
            .with_target(self.log_clients)
            .log_internal_errors(false);
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(colour).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(targets).init();
    }

    pub fn fail(&self, error: &anyhow::Error) {
        match self.log_format {
            Format::Text => print_failure(error),
            Format::Json => tracing::error!("{error:#}"),
        }
    }
}

/// Prints one line, whatever a server or a file put in the error.
pub fn print_failure(error: &anyhow::Error) {
    let line = inert(&format!("{error:#}").replace(char::is_control, " "));
    let _ = writeln!(AboveBars, "error: {line}");
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
