//! Measures the outbox beside its baselines, on the same servers and data.
//!
//! A case runs its contenders in turn. Each run is a trial, in a database and a destination of its
//! own, and counts only if every event arrived intact and in order.

mod broker;
mod cases;
mod cpu;
mod database;
mod debezium;
mod drivers;
mod events;
mod lab;
mod ledger;
mod options;
mod ports;
mod process;
mod proxy;
mod relay;
mod report;
mod textbook;
mod writers;

use anyhow::{Result, anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};

pub use crate::broker::{Destination, Headers};
pub use crate::debezium::Routers;
pub use crate::events::Events;
pub use crate::lab::Lab;
pub use crate::ledger::Ledger;
pub use crate::options::{Broker, Options};

/// Runs the chosen cases and prints the report. A missed target is no error; a failed trial is.
pub async fn run(options: Options) -> Result<()> {
    let lab = Lab::new(options);
    lab.save()?;
    let mut terminated = signal(SignalKind::terminate())?;
    let interruptible = async {
        tokio::select! {
            done = cases::run(&lab) => done,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
            _ = terminated.recv() => Err(anyhow!("terminated")),
        }
    };
    let done = lab.scope(interruptible).await;
    lab.save()?;
    print!("{}", lab.report().markdown());
    done?;
    let report = lab.report();
    ensure!(report.failures.is_empty(), "some trials failed; the report lists them");
    ensure!(!report.series.is_empty(), "nothing was measured; check --only");
    Ok(())
}
