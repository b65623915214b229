//! Tells a request that is waiting its turn from one that the server ignores.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;

use tokio::time::{Instant, timeout_at};

use super::lock;
use crate::connection::PATIENCE;

/// For each outstanding request, oldest first: when it, or one ahead of it, was last answered.
#[derive(Default)]
pub(super) struct Progress(Mutex<BTreeMap<u64, Instant>>);

impl Progress {
    pub fn join(&self) -> Turn<'_> {
        let mut line = lock(&self.0);
        let place = line.last_key_value().map_or(0, |(last, _)| last + 1);
        line.insert(place, Instant::now());
        Turn { progress: self, place }
    }
}

/// A place in the connection's one stream of requests.
pub(super) struct Turn<'a> {
    progress: &'a Progress,
    place: u64,
}

impl Turn<'_> {
    /// Notes an answer. It excuses only those behind: a stuck queue must not hide among busy ones.
    pub fn advance(&self) {
        let now = Instant::now();
        lock(&self.progress.0).range_mut(self.place..).for_each(|(_, heard)| *heard = now);
    }

    /// Waits for `work`, and gives up once the line has stood still for [`PATIENCE`].
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let deadline = || lock(&self.progress.0)[&self.place] + PATIENCE;
        let mut work = pin!(work);
        while deadline() > Instant::now() {
            if let Ok(done) = timeout_at(deadline(), &mut work).await {
                return Some(done);
            }
        }
        None
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.progress.0).remove(&self.place);
    }
}
