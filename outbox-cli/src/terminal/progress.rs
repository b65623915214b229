use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish};
use outbox_sql::Job;

use super::counted;
use crate::database::promptly;
use crate::logging::BARS;

/// Runs a job with a deadline on each step, and counts the events that it has `verbed`.
pub async fn drive(job: &mut impl Job, verbed: &str) -> Result<u64> {
    let spinner = BARS.add(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
    spinner.enable_steady_tick(Duration::from_millis(200));
    loop {
        let so_far = format!("{} {verbed}", counted(job.done(), "event"));
        spinner.set_message(so_far.clone());
        let rest = match promptly(job.step()).await {
            failed @ Err(_) if job.done() > 0 => failed.context(format!("stopped with {so_far}")),
            outcome => outcome,
        };
        match rest? {
            Some(rest) => tokio::time::sleep(rest).await,
            None => return Ok(job.done()),
        }
    }
}
