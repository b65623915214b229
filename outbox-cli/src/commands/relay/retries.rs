//! What happens to a rejected event: in general, and by its type.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use outbox_relay::RetryPolicy;

use super::tuning::wait;
use crate::settings::values::{self, shown};

const KEYS: &str = "max_attempts, retry_delay, max_retry_delay or skip_dead";

#[derive(clap::Args, Clone)]
pub struct Retries {
    #[command(flatten)]
    general: Policy,
    /// One of the four above for one event type, such as order.paid.max_attempts=3; repeat it for more
    #[arg(long, env = "OUTBOX_RETRY_FOR", value_name = "TYPE.KEY=VALUE", value_parser = exception)]
    retry_for: Vec<(String, Change)>,
}

#[derive(clap::Args, Clone, Copy)]
struct Policy {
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
}

/// One way in which a type's policy differs from the general one.
#[derive(Clone, Copy)]
enum Change {
    MaxAttempts(NonZeroU32),
    RetryDelay(Duration),
    MaxRetryDelay(Duration),
    SkipDead(bool),
}

impl Retries {
    pub fn general(&self) -> RetryPolicy {
        self.general.into()
    }

    pub fn by_type(&self) -> BTreeMap<String, RetryPolicy> {
        let mut policies = BTreeMap::new();
        for (event_type, change) in &self.retry_for {
            let policy = policies.entry(event_type).or_insert(self.general);
            match *change {
                Change::MaxAttempts(attempts) => policy.max_attempts = attempts,
                Change::RetryDelay(delay) => policy.retry_delay = delay,
                Change::MaxRetryDelay(delay) => policy.max_retry_delay = Some(delay),
                Change::SkipDead(skip) => policy.skip_dead = skip,
            }
        }
        policies.into_iter().map(|(name, policy)| (name.clone(), policy.into())).collect()
    }
}

impl From<Policy> for RetryPolicy {
    fn from(policy: Policy) -> Self {
        let default_max_delay = Self::default().max_delay.max(policy.retry_delay);
        Self {
            max_attempts: policy.max_attempts.get(),
            first_delay: policy.retry_delay,
            max_delay: policy.max_retry_delay.unwrap_or(default_max_delay),
            skip_dead: policy.skip_dead,
        }
    }
}

/// Reads `TYPE.KEY=VALUE`, which is also what the file's table `[retry_for."TYPE"]` becomes.
fn exception(text: &str) -> Result<(String, Change)> {
    let (name, value) = values::pair(text).unwrap_or_default();
    let (event_type, key) = name.rsplit_once('.').unwrap_or_default();
    let change = match key.replace('-', "_").as_str() {
        "max_attempts" => {
            Change::MaxAttempts(value.parse().ok().context("max_attempts is a number from 1")?)
        }
        "retry_delay" => Change::RetryDelay(wait(&value)?),
        "max_retry_delay" => Change::MaxRetryDelay(wait(&value)?),
        "skip_dead" => Change::SkipDead(value.parse().ok().context("skip_dead is true or false")?),
        _ => bail!("write it as TYPE.KEY=VALUE, where KEY is {KEYS}"),
    };
    Ok((values::event_type(event_type)?, change))
}
