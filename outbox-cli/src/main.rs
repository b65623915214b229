//! The `outbox` binary: the standalone relay, and an operator's commands.

mod allocator;
mod broker;
mod commands;
mod database;
mod listen;
mod logging;
mod secrets;
mod settings;
mod signals;
mod stdout_sink;
mod targets;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::Command;
use crate::logging::Logging;

const USAGE: u8 = 2;
/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// Delivers the events that services commit to an outbox table, at least once and in order.
#[derive(Parser)]
#[command(
    name = "outbox",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  outbox demo
  outbox migrate --database postgres://app@localhost/shop
  outbox relay --database postgres://app@localhost/shop --broker nats://localhost --provision"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: Logging,
}

fn main() -> ExitCode {
    let (commands, loggings): (Vec<_>, Vec<_>) = match settings::parse() {
        Ok(all) => all.into_iter().map(|Cli { command, logging }| (command, logging)).unzip(),
        Err(error) => {
            logging::print_failure(&error);
            return ExitCode::from(USAGE);
        }
    };
    // There is always one, and they differ only in what belongs to a database.
    let logging = &loggings[0];
    // The demo tells its own story, which routine logs would interrupt.
    logging.start(matches!(commands[..], [Command::Demo(_)]));
    for variable in settings::unknown_variables::<Cli>() {
        tracing::warn!(variable, "this variable is no setting, and is ignored; see --help");
    }
    run(commands).unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::from(BROKEN_PIPE);
        }
        logging.fail(&error);
        ExitCode::FAILURE
    })
}

fn run(commands: Vec<Command>) -> anyhow::Result<ExitCode> {
    // One worker can read the next batch while the other publishes. A third would have no work.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(commands::run(commands));
    // A client that is blocked on a frozen server must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
