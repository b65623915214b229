//! The settings that become the relay's [`Config`].

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, ensure};
use outbox_relay::Config;

use super::retries::Retries;
use crate::broker::Routing;
use crate::settings::values::{self, shown};

#[derive(clap::Args)]
pub struct Tuning {
    #[command(flatten)]
    pub routing: Routing,
    /// What operators see this relay as, before a random suffix
    #[arg(long, env = "OUTBOX_NAME", default_value = "relay")]
    pub name: String,
    #[command(flatten)]
    retries: Retries,
    /// The most events that are in memory, and that a crash can repeat
    #[arg(long, env = "OUTBOX_WINDOW", value_name = "N")]
    #[arg(default_value = Config::default().window_rows.to_string())]
    window: NonZeroUsize,
    /// How long a lane stays with a relay that has gone silent
    #[arg(long, env = "OUTBOX_LEASE", value_name = "DURATION", value_parser = wait)]
    #[arg(default_value = shown(Config::default().lease))]
    lease: Duration,
    /// The longest wait between two looks at an idle outbox
    #[arg(long, env = "OUTBOX_POLL_INTERVAL", value_name = "DURATION", value_parser = wait)]
    #[arg(default_value = shown(Config::default().idle_poll))]
    poll_interval: Duration,
}

impl Tuning {
    pub fn config(&self) -> Result<Config> {
        Ok(Config {
            retry: self.retries.general(),
            retries: self.retries.by_type(),
            window_rows: self.window.get(),
            lease: self.lease,
            idle_poll: self.poll_interval,
            ..self.routing.config()?
        })
    }
}

/// No wait at all would make a busy loop.
pub(super) fn wait(text: &str) -> Result<Duration> {
    let wait = values::duration(text)?;
    let sensible = Duration::from_millis(1)..=Duration::from_secs(30 * 86_400);
    ensure!(sensible.contains(&wait), "choose from 1ms to 30 days");
    Ok(wait)
}
