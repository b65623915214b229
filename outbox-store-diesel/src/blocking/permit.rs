//! The limit on a store's own connections.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use async_lock::{Semaphore, SemaphoreGuardArc};

/// Longer than the server lets one of our statements run, so a call that has not returned by then
/// is on a dead socket, and has no session any more.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The right to one connection. The connection's thread keeps it for as long as it works.
pub(crate) struct Permit(Mutex<Option<SemaphoreGuardArc>>);

/// The caller's side of a [`Permit`]. If it is dropped and the connection's thread is still stuck in
/// a call a while later, it takes the permit back, so that another connection can be made.
pub(crate) struct Watchdog(Weak<Permit>);

impl Permit {
    pub async fn take(permits: &Arc<Semaphore>) -> (Arc<Self>, Watchdog) {
        let permit = Arc::new(Self(Mutex::new(Some(permits.acquire_arc().await))));
        let watchdog = Watchdog(Arc::downgrade(&permit));
        (permit, watchdog)
    }
}

impl Watchdog {
    /// The thread is idle, and will end by itself.
    pub fn cancel(&mut self) {
        self.0 = Weak::new();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let permit = std::mem::take(&mut self.0);
        if permit.strong_count() == 0 {
            return;
        }
        // If no thread can be had, the permit comes free when the operating system ends the call.
        let _ = std::thread::Builder::new().spawn(move || {
            let abandoned = Instant::now();
            while permit.strong_count() > 0 && abandoned.elapsed() < GIVE_UP_AFTER {
                std::thread::sleep(POLL_INTERVAL);
            }
            if let Some(permit) = permit.upgrade()
                && let Ok(mut guard) = permit.0.lock()
            {
                *guard = None;
            }
        });
    }
}
