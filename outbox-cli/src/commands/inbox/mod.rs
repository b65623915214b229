//! `outbox inbox`: the messages that consumers have parked, and their markers.

mod change;
mod cleanup;
mod selection;
mod view;

use anyhow::Result;

/// Find the messages that consumers have parked, and retry or discard them; delete old markers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox inbox list --consumer billing
  outbox inbox show evt_7f2c
  outbox inbox retry --consumer billing --yes
  outbox inbox retry --state unhandled --type order.refunded
  outbox inbox discard --number 17
  outbox inbox cleanup --consumer billing --yes")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    List(view::List),
    Show(view::Show),
    Retry(change::Retry),
    Discard(change::Discard),
    Cleanup(cleanup::Cleanup),
}

impl Args {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::List(args) => args.run().await,
            Action::Show(args) => args.run().await,
            Action::Retry(args) => args.run().await,
            Action::Discard(args) => args.run().await,
            Action::Cleanup(args) => args.run().await,
        }
    }
}
