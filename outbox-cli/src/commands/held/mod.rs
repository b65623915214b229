//! `outbox held`, with a file for each subcommand.

mod discard;
mod list;
mod output;
mod retry;
mod selection;
mod show;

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

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::List(args) => args.run().await,
            Command::Show(args) => args.run().await,
            Command::Retry(args) => args.run().await,
            Command::Discard(args) => args.run().await,
        }
    }
}
