use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_core::BrokerError;
use tokio::time::Instant;

use crate::attempt::Attempt;
use crate::sync::lock;

/// For this long after a failure to connect, callers get that failure. Otherwise thousands of
/// publishes would each try again.
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Keeps one connection for all callers. It opens it on first use, and replaces it once it is no
/// longer usable. Callers that arrive meanwhile share one attempt.
pub struct Reconnector<C> {
    is_usable: fn(&C) -> bool,
    latest: Mutex<Option<Attempt<Arc<C>, Failure>>>,
}

#[derive(Clone)]
struct Failure {
    error: BrokerError,
    at: Instant,
}

impl<C: Send + Sync + 'static> Reconnector<C> {
    /// One with no connection yet. `is_usable` is asked at each use, under a lock, so it must be
    /// quick.
    pub fn new(is_usable: fn(&C) -> bool) -> Self {
        Self { is_usable, latest: Mutex::new(None) }
    }

    /// The connection, if one is open and usable.
    pub fn current(&self) -> Option<Arc<C>> {
        let latest = lock(&self.latest);
        let connection = latest.as_ref()?.peek()?.as_ref().ok()?;
        (self.is_usable)(connection).then(|| Arc::clone(connection))
    }

    /// The current connection, or else a new one.
    ///
    /// `open` is called only to start a new attempt, with the connection that it replaces, if any.
    /// Its future must time out by itself. It goes on if this call is dropped.
    pub async fn connect<F>(
        &self,
        open: impl FnOnce(Option<&C>) -> F,
    ) -> Result<Arc<C>, BrokerError>
    where
        F: Future<Output = Result<C, BrokerError>> + Send + 'static,
    {
        let attempt = {
            let mut latest = lock(&self.latest);
            match latest.as_ref().and_then(Attempt::peek) {
                Some(Ok(connection)) if (self.is_usable)(connection) => {
                    return Ok(Arc::clone(connection));
                }
                Some(Err(failure)) if failure.at.elapsed() < RETRY_AFTER => {
                    return Err(failure.error.clone());
                }
                Some(ended) => {
                    let opening = open(ended.as_deref().ok());
                    latest.insert(start(opening)).clone()
                }
                None => latest.get_or_insert_with(|| start(open(None))).clone(),
            }
        };
        attempt.result().await.map_err(|failure| failure.error)
    }

    /// Gives later callers this connection. Those that have the old one finish on it.
    pub fn replace(&self, connection: C) {
        *lock(&self.latest) = Some(start(async { Ok(connection) }));
    }
}

fn start<C: Send + Sync + 'static>(
    opening: impl Future<Output = Result<C, BrokerError>> + Send + 'static,
) -> Attempt<Arc<C>, Failure> {
    // As a task of its own, so that a panic or the end of its runtime is only a failed attempt.
    let task = tokio::spawn(opening);
    Attempt::start(async {
        let opened = task.await.unwrap_or_else(|_| {
            Err(BrokerError::Unavailable("connecting to the broker stopped unexpectedly".into()))
        });
        opened.map(Arc::new).map_err(|error| Failure { error, at: Instant::now() })
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use futures_util::FutureExt;
    use tokio::time::sleep;

    use super::*;

    struct Connection {
        number: u32,
        broken: AtomicBool,
    }

    fn reconnector() -> Reconnector<Connection> {
        Reconnector::new(|connection| !connection.broken.load(Relaxed))
    }

    async fn opens(number: u32) -> Result<Connection, BrokerError> {
        sleep(Duration::from_secs(1)).await;
        Ok(Connection { number, broken: AtomicBool::new(false) })
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_an_attempt_even_if_the_one_that_began_it_is_dropped() {
        let reconnector = reconnector();
        assert!(reconnector.connect(|_| opens(1)).now_or_never().is_none());
        assert_eq!(reconnector.connect(|_| opens(2)).await.unwrap().number, 1);
        assert_eq!(reconnector.current().unwrap().number, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unusable_connection_is_replaced_at_once_and_shown_to_its_successor() {
        let reconnector = reconnector();
        reconnector.connect(|_| opens(1)).await.unwrap().broken.store(true, Relaxed);
        assert!(reconnector.current().is_none());
        let next = reconnector.connect(|old| opens(old.unwrap().number + 1)).await;
        assert_eq!(next.unwrap().number, 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_failure_is_shared_for_a_moment_after_it_ends() {
        let reconnector = reconnector();
        let down = BrokerError::Unavailable("down".into());
        let error = down.clone();
        let failing = opens(1).map(|_| Err(error));
        assert_eq!(reconnector.connect(|_| failing).await.err().as_ref(), Some(&down));
        assert_eq!(reconnector.connect(|_| opens(2)).await.err(), Some(down));
        sleep(RETRY_AFTER).await;
        assert_eq!(reconnector.connect(|_| opens(3)).await.unwrap().number, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_while_connecting_fails_only_that_attempt() {
        let reconnector = reconnector();
        let failed = reconnector.connect(|_| async { panic!("in a user's connector") }).await;
        assert!(matches!(failed, Err(BrokerError::Unavailable(_))));
        sleep(RETRY_AFTER).await;
        assert_eq!(reconnector.connect(|_| opens(2)).await.unwrap().number, 2);
    }
}
