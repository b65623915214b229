use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

/// Whatever takes longer than this is stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for a condition, and returns when it came true. An error means "not yet".
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<Instant> {
    let (deadline, mut cause) = (Instant::now() + PATIENCE, String::new());
    while Instant::now() < deadline {
        match timeout_at(deadline, holds()).await {
            Ok(Ok(true)) => return Ok(Instant::now()),
            Ok(Err(error)) => cause = format!(" ({error:#})"),
            _ => cause.clear(),
        }
        sleep(Duration::from_millis(250)).await;
    }
    bail!("waited {PATIENCE:?} in vain until {what}{cause}")
}
