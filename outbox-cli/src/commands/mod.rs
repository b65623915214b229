//! One module for each command. Its `Args` carries its help, an example and a `run`.

mod adopt;
mod bulk;
mod cleanup;
mod completions;
mod configure;
mod dashboard;
mod demo;
mod doctor;
mod held;
mod inbox;
mod migrate;
mod pause;
mod relay;
mod replay;
mod status;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Migrate(migrate::Args),
    Configure(configure::Args),
    Relay(Box<relay::Args>),
    Status(status::Args),
    Held(held::Args),
    Inbox(inbox::Args),
    Replay(replay::Args),
    Pause(pause::Pause),
    Resume(pause::Resume),
    Cleanup(cleanup::Args),
    Doctor(doctor::Args),
    Dashboard(dashboard::Args),
    Adopt(adopt::Args),
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => args.run().await?,
            Self::Migrate(args) => args.run().await?,
            Self::Configure(args) => args.run().await?,
            Self::Relay(args) => return args.run().await,
            Self::Status(args) => args.run().await?,
            Self::Held(args) => args.run().await?,
            Self::Inbox(args) => args.run().await?,
            Self::Replay(args) => args.run().await?,
            Self::Pause(args) => args.run().await?,
            Self::Resume(args) => args.run().await?,
            Self::Cleanup(args) => args.run().await?,
            Self::Doctor(args) => return args.run().await,
            Self::Dashboard(args) => args.run().await?,
            Self::Adopt(args) => args.run().await?,
            Self::Completions(args) => args.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
