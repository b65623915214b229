use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::Instant;

/// One try at something slow. Every clone gets the same result.
#[derive(Clone)]
pub struct Attempt<T, E> {
    result: Shared<BoxFuture<'static, Result<T, E>>>,
    started: Instant,
}

impl<T: Clone + Send + Sync + 'static, E: Clone + Send + Sync + 'static> Attempt<T, E> {
    /// Starts `work`. It runs to its end even if every caller stops waiting, and so frees whatever
    /// it holds.
    pub fn start(work: impl Future<Output = Result<T, E>> + Send + 'static) -> Self {
        let result = work.boxed().shared();
        tokio::spawn(result.clone());
        Self { result, started: Instant::now() }
    }

    /// The result, if the work has ended.
    pub fn peek(&self) -> Option<&Result<T, E>> {
        self.result.peek()
    }

    /// The time since it started.
    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// Waits for the result.
    pub fn result(self) -> impl Future<Output = Result<T, E>> + Send {
        self.result
    }
}
