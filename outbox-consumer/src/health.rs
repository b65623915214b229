use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

const BEAT_INTERVAL: Duration = Duration::from_secs(1);
/// This much silence from the loop means that its runtime is stuck.
const STALLED_AFTER: Duration = Duration::from_secs(45);
/// A broker that is still down fails the loop again within this time.
const BROKER_DOWN_FOR: Duration = Duration::from_secs(30);

/// A live view of a consumer. It is cheap to clone, and asks no server.
#[derive(Clone, Debug)]
pub struct Health(Arc<Mutex<State>>);

#[derive(Debug, Default)]
pub(crate) struct State {
    /// When the loop last turned, or `None` once it has ended.
    beat: Option<Instant>,
    pub database_up: bool,
    /// When receiving last failed, unless a message has come since.
    pub broker_failed: Option<Instant>,
    pub stuck: u64,
    /// When the oldest message in memory was received.
    pub oldest_in_memory: Option<Instant>,
    /// The age of the oldest parked head, and when it had that age.
    pub oldest_in_inbox: Option<(Duration, Instant)>,
}

impl Health {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(State { beat: Some(Instant::now()), ..State::default() })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps it alive for as long as this future is polled.
    pub(crate) async fn beat(&self) -> Infallible {
        struct EndOnDrop<'a>(&'a Health);

        impl Drop for EndOnDrop<'_> {
            fn drop(&mut self) {
                self.0.state().beat = None;
            }
        }

        let _end = EndOnDrop(self);
        loop {
            self.state().beat = Some(Instant::now());
            sleep(BEAT_INTERVAL).await;
        }
    }

    /// Whether the consumer's loop is turning. It stays true through an outage, which a restart
    /// would not mend, so it suits a liveness probe.
    pub fn alive(&self) -> bool {
        self.state().beat.is_some_and(|at| at.elapsed() < STALLED_AFTER)
    }

    /// Whether the inbox answered the loop's last look at it, which it takes every second.
    pub fn database_up(&self) -> bool {
        self.state().database_up
    }

    /// False once receiving has failed, until a message comes or 30 s pass with no other failure.
    pub fn broker_up(&self) -> bool {
        self.state().broker_failed.is_none_or(|at| at.elapsed() >= BROKER_DOWN_FOR)
    }

    /// How many aggregates and too old messages wait for an operator, each counted up to 10,000.
    pub fn stuck(&self) -> u64 {
        self.state().stuck
    }

    /// How long the oldest message that is yet to be handled has waited, in memory or in the inbox.
    /// Time in the broker does not count, nor do messages that are kept while their aggregates go on.
    pub fn oldest_waiting(&self) -> Duration {
        let state = self.state();
        let in_memory = state.oldest_in_memory.map(|received| received.elapsed());
        let in_inbox = state.oldest_in_inbox.map(|(age, seen)| age.saturating_add(seen.elapsed()));
        in_memory.max(in_inbox).unwrap_or_default()
    }
}
