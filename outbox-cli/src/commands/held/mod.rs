//! `outbox held`, with a file for each subcommand.

mod discard;
mod list;
mod many;
mod output;
mod retry;
mod selection;
mod show;

use crate::database::Database;
use crate::targets::Targets;

/// Find the events that hold up their aggregates, and retry or discard them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox held list
  outbox held show evt_7f2c
  outbox held retry --cause 'too large' --yes
  outbox held discard evt_7f2c --reason 'sent by hand'")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    List(list::List),
    Show(show::Show),
    Retry(retry::Retry),
    Discard(discard::Discard),
}

/// Runs a subcommand, which has been read once for each database.
pub async fn run_on_many(all: Vec<Args>) -> anyhow::Result<()> {
    let Some(first) = all.first() else { return Ok(()) };
    let targets = Targets::find(all.iter().map(Args::database)).await;
    match &first.command {
        Command::List(args) => args.run_on_many(targets).await,
        Command::Show(args) => args.run_on_many(targets).await,
        Command::Retry(args) => args.run_on_many(targets).await,
        Command::Discard(args) => args.run_on_many(targets).await,
    }
}

impl Args {
    pub fn database(&self) -> &Database {
        match &self.command {
            Command::List(args) => &args.selection.database,
            Command::Show(args) => &args.database,
            Command::Retry(args) => &args.selection.database,
            Command::Discard(args) => &args.selection.database,
        }
    }

    pub async fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::List(args) => args.run().await,
            Command::Show(args) => args.run().await,
            Command::Retry(args) => args.run().await,
            Command::Discard(args) => args.run().await,
        }
    }
}
