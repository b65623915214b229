//! One module for each command. Its `Args` carries its help, an example and a `run`.

mod completions;
mod configure;
mod migrate;
mod relay;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Migrate(migrate::Args),
    Configure(configure::Args),
    Relay(Box<relay::Args>),
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Migrate(args) => args.run().await?,
            Self::Configure(args) => args.run().await?,
            Self::Relay(args) => return args.run().await,
            Self::Completions(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
