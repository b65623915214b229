//! Injects faults into private servers, real relays and guarded consumers, then checks what came
//! of every event. `docs/guarantees.md` is the manual.

mod broker;
mod consumer;
mod database;
mod faults;
mod operator;
mod processes;
mod report;
mod servers;
mod waiting;
mod world;
mod writers;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum, value_parser};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::faults::Fault;
use crate::world::Setting;

/// Breaks private databases, brokers, relays and consumers under load, and checks the guarantees
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Options {
    /// The worlds to run, all at once [default: all]
    worlds: Vec<Setting>,
    /// Faults in each world [default: each kind once]
    #[arg(long)]
    faults: Option<usize>,
    /// The fewest events in each world
    #[arg(long, default_value_t = 0)]
    events: usize,
    /// Events a second in each world, besides a burst of 1,000 before each fault
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// The share of events that consumers have a handler for
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u8).range(..=100))]
    charged_percent: u8,
    /// Inject only these faults
    #[arg(long, value_delimiter = ',')]
    only: Vec<Fault>,
    /// Decides the faults, their order and their lengths [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Report slow recoveries without failing, for an overloaded machine
    #[arg(long)]
    untimed: bool,
    /// The outbox binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    outbox: Option<PathBuf>,
    /// Another build of this program, to run the consumers [default: this one]
    #[arg(long, value_name = "FILE")]
    consumer: Option<PathBuf>,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Consume {
        #[arg(env = "OUTBOX_DATABASE")]
        database: String,
        #[arg(env = "OUTBOX_BROKER")]
        broker: String,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Role::Consume { database, broker }) = &options.role {
        return consumer::run(database, broker).await;
    }
    let directory = prepare(&options)?;
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    eprintln!("seed {seed}; logs are in {}, and stay if the run fails", directory.display());
    let problems = run(Arc::new(options), seed, &directory).await?;
    ensure!(problems.is_empty(), "with seed {seed}:\n{}", problems.join("\n"));
    println!("\nEvery guarantee held.");
    Ok(fs::remove_dir_all(directory)?)
}

/// Makes the run's directory, with copies of both programs: a build may replace them meanwhile.
fn prepare(options: &Options) -> Result<PathBuf> {
    let this = std::env::current_exe()?;
    let outbox = options.outbox.clone().unwrap_or_else(|| this.with_file_name("outbox"));
    // Not under TMPDIR, which servers that run as `nobody` may be unable to enter.
    let directory = tempfile::Builder::new().prefix("outbox-chaos.").tempdir_in("/tmp")?;
    fs::set_permissions(&directory, Permissions::from_mode(0o711))?;
    fs::copy(&outbox, directory.path().join("outbox")).with_context(|| {
        format!("cannot copy {}; run scripts/chaos, which builds it", outbox.display())
    })?;
    let consumer = options.consumer.as_ref().unwrap_or(&this);
    fs::copy(consumer, directory.path().join("outbox-chaos"))
        .with_context(|| format!("cannot copy {}", consumer.display()))?;
    Ok(directory.keep())
}

async fn run(options: Arc<Options>, seed: u64, directory: &Path) -> Result<Vec<String>> {
    let (stop, stopped) = watch::channel(());
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signal, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move { signal.recv().await.map(|()| stop.send(())) });
    }
    let mut worlds = Vec::new();
    for (number, &setting) in (0..).zip(Setting::value_variants()) {
        if !options.worlds.is_empty() && !options.worlds.contains(&setting) {
            continue;
        }
        let (options, directory, mut stopped) =
            (options.clone(), directory.to_owned(), stopped.clone());
        let world = move || async move {
            tokio::select! {
                report = world::run(setting, &options, seed ^ (number << 32), &directory) => report,
                _ = stopped.changed() => bail!("interrupted"),
            }
        };
        // A thread each, so that one world's blocking calls do not count in another's times.
        worlds.push((setting, tokio::task::spawn_blocking(|| Handle::current().block_on(world()))));
    }
    let (mut reports, mut problems) = (Vec::new(), Vec::new());
    for (setting, world) in worlds {
        match world.await? {
            Ok(report) => reports.push(report),
            Err(error) => problems.push(format!("{}: {error:#}", report::name(setting))),
        }
    }
    report::print(&reports);
    problems.extend(reports.iter().flat_map(|report| report.problems(!options.untimed)));
    Ok(problems)
}
