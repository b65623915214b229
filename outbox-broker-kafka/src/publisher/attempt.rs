//! One try at something slow, shared by all who need it.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

/// How long after its start a failed attempt still answers for new callers.
const RETRY_AFTER: Duration = Duration::from_millis(250);

pub(super) type Pending<T, E> = Shared<BoxFuture<'static, Result<T, E>>>;

pub(super) struct Attempt<T, E> {
    result: Pending<T, E>,
    started: Instant,
}

impl<T: Clone + Send + Sync + 'static, E: Clone + Send + Sync + 'static> Attempt<T, E> {
    pub(super) fn start(work: impl Future<Output = Result<T, E>> + Send + 'static) -> Self {
        let result = work.boxed().shared();
        // It ends even if every caller goes away, and so frees whatever it holds.
        tokio::spawn(result.clone());
        Self { result, started: Instant::now() }
    }

    pub(super) fn success(&self) -> Option<&T> {
        self.result.peek()?.as_ref().ok()
    }

    pub(super) fn is_due_again(&self) -> bool {
        matches!(self.result.peek(), Some(Err(_))) && self.started.elapsed() >= RETRY_AFTER
    }

    pub(super) fn has_ended_and_is_older_than(&self, age: Duration) -> bool {
        self.result.peek().is_some() && self.started.elapsed() >= age
    }

    pub(super) fn result(&self) -> Pending<T, E> {
        self.result.clone()
    }
}
