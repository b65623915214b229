use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use futures_timer::Delay;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, Sleep, sleep_until};

/// For a longer wait, tokio's timer is exact enough.
const SHORT: Duration = Duration::from_millis(4);

/// Waits for a time that changes now and then.
///
/// tokio's timer rounds up twice, and so would make a wait of one millisecond about two. A short
/// wait therefore has an exact timer too. tokio's own is what a test's paused clock moves.
pub(crate) struct Alarm {
    at: Option<Instant>,
    coarse: Pin<Box<Sleep>>,
    exact: Option<Delay>,
}

impl Alarm {
    pub fn new() -> Self {
        Self { at: None, coarse: Box::pin(sleep_until(Instant::now())), exact: None }
    }

    /// With `None`, it waits for ever.
    pub async fn until(&mut self, at: Option<Instant>) {
        let Some(at) = at else { return pending().await };
        if self.at.replace(at) != Some(at) {
            self.coarse.as_mut().reset(at);
            let wait = at.saturating_duration_since(Instant::now());
            self.exact = (wait < SHORT).then(|| Delay::new(wait));
        }
        tokio::select! {
            () = &mut self.coarse => {}
            Some(()) = OptionFuture::from(self.exact.as_mut()) => {}
        }
        self.exact = None;
    }
}
