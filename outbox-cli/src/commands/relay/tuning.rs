//! The settings that become the relay's [`Config`].

use std::num::{NonZeroU32, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use outbox_relay::{Config, RetryPolicy};

use crate::broker::Routing;
use crate::settings::values::{self, shown};

#[derive(clap::Args)]
pub struct Tuning {
    #[command(flatten)]
    pub routing: Routing,
    /// What operators see this relay as, before a random suffix
    #[arg(long, env = "OUTBOX_NAME", default_value = "relay")]
    pub name: String,
    /// How many rejections make an event dead; outages never count
    #[arg(long, env = "OUTBOX_MAX_ATTEMPTS", value_name = "N")]
    #[arg(default_value = RetryPolicy::default().max_attempts.to_string())]
    max_attempts: NonZeroU32,
    /// The wait after a first rejection, which doubles with each further one
    #[arg(long, env = "OUTBOX_RETRY_DELAY", value_name = "DURATION", value_parser = wait)]
    #[arg(default_value = shown(RetryPolicy::default().first_delay))]
    retry_delay: Duration,
    /// The longest wait after a rejection [default: 5m, or --retry-delay if that is longer]
    #[arg(long, env = "OUTBOX_MAX_RETRY_DELAY", value_name = "DURATION", value_parser = wait)]
    max_retry_delay: Option<Duration>,
    /// Discard a dead event to history, so that its aggregate goes on with a gap
    #[arg(long, env = "OUTBOX_SKIP_DEAD")]
    skip_dead: bool,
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
    pub fn config(&self) -> Config {
        let default_max_delay = RetryPolicy::default().max_delay.max(self.retry_delay);
        Config {
            destination: self.routing.destination.clone(),
            retry: RetryPolicy {
                max_attempts: self.max_attempts.get(),
                first_delay: self.retry_delay,
                max_delay: self.max_retry_delay.unwrap_or(default_max_delay),
                skip_dead: self.skip_dead,
            },
            window_rows: self.window.get(),
            lease: self.lease,
            idle_poll: self.poll_interval,
            ..Config::default()
        }
    }
}

/// No wait at all would make a busy loop.
fn wait(text: &str) -> Result<Duration> {
    let wait = values::duration(text)?;
    let sensible = Duration::from_millis(1)..=Duration::from_secs(30 * 86_400);
    ensure!(sensible.contains(&wait), "choose from 1ms to 30 days");
    Ok(wait)
}
