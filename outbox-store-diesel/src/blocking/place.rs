//! The limit on a store's own connections.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use async_lock::{Semaphore, SemaphoreGuardArc};

/// Longer than the server lets one of our statements run, so a call that has not returned by then
/// is on a dead socket, and has no session any more.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The right to one connection. The connection's thread keeps it for as long as it works.
pub(crate) struct Place(Mutex<Option<SemaphoreGuardArc>>);

/// The caller's side of a [`Place`]. Dropping it frees the place of a thread that stays stuck.
pub(crate) struct Watch(Weak<Place>);

impl Place {
    pub async fn take(places: &Arc<Semaphore>) -> (Arc<Self>, Watch) {
        let place = Arc::new(Self(Mutex::new(Some(places.acquire_arc().await))));
        let watch = Watch(Arc::downgrade(&place));
        (place, watch)
    }
}

impl Watch {
    /// The thread is idle, and will end by itself.
    pub fn cancel(&mut self) {
        self.0 = Weak::new();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let place = std::mem::take(&mut self.0);
        if place.strong_count() == 0 {
            return;
        }
        // If no thread can be had, the place comes free when the operating system ends the call.
        let _ = std::thread::Builder::new().spawn(move || {
            let abandoned = Instant::now();
            while place.strong_count() > 0 && abandoned.elapsed() < GIVE_UP_AFTER {
                std::thread::sleep(LOOK_EVERY);
            }
            if let Some(place) = place.upgrade()
                && let Ok(mut guard) = place.0.lock()
            {
                *guard = None;
            }
        });
    }
}
