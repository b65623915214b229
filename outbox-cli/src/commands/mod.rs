//! One module for each command. Its `Args` carries its help, an example and a `run`. One that
//! can work on many outboxes has a `many.rs` for that.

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

use anyhow::bail;

use crate::database::Database;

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

/// Runs a command, which has been read once for each database.
pub async fn run(mut all: Vec<Command>) -> anyhow::Result<ExitCode> {
    if let [only] = &all[..]
        && !only.database().is_some_and(Database::has_many)
    {
        return all.remove(0).run().await;
    }
    macro_rules! each {
        ($variant:ident) => {
            Vec::from_iter(all.into_iter().filter_map(|command| match command {
                Command::$variant(args) => Some(args),
                _ => None,
            }))
        };
    }
    match all.first() {
        Some(Command::Migrate(_)) => migrate::many::run(each!(Migrate)).await?,
        Some(Command::Relay(_)) => {
            return relay::many::run(each!(Relay).into_iter().map(|it| *it).collect()).await;
        }
        Some(Command::Status(_)) => status::many::run(each!(Status)).await?,
        Some(Command::Held(_)) => held::run_on_many(each!(Held)).await?,
        Some(Command::Cleanup(_)) => cleanup::many::run(each!(Cleanup)).await?,
        Some(Command::Doctor(_)) => return doctor::many::run(each!(Doctor)).await,
        Some(Command::Dashboard(_)) => dashboard::many::run(each!(Dashboard)).await?,
        _ => bail!(
            "this command works on one database, and the settings file lists several; choose one \
             with --only NAME"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

impl Command {
    /// Its database, if it can work on many outboxes.
    fn database(&self) -> Option<&Database> {
        Some(match self {
            Self::Migrate(args) => &args.database,
            Self::Relay(args) => &args.database,
            Self::Status(args) => &args.database,
            Self::Held(args) => args.database(),
            Self::Cleanup(args) => &args.database,
            Self::Doctor(args) => &args.database,
            Self::Dashboard(args) => &args.database,
            _ => return None,
        })
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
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
