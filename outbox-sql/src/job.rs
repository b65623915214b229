use std::time::Duration;

use crate::Error;

/// A bulk action, done in short steps so that it never stalls relays or writers.
///
/// Each step is atomic. After an error, or if the job is dropped, the earlier steps stay done.
pub trait Job: Send {
    /// Does the next step, and returns how long to rest before another; `None` after the last.
    fn step(&mut self) -> impl Future<Output = Result<Option<Duration>, Error>> + Send;

    /// How many events it has dealt with so far.
    fn done(&self) -> u64;

    /// Does all the steps, and returns [`done`](Self::done). Pass `tokio::time::sleep`.
    fn run<F: Future + Send>(
        &mut self,
        sleep: impl Fn(Duration) -> F + Send,
    ) -> impl Future<Output = Result<u64, Error>> + Send {
        async move {
            while let Some(rest) = self.step().await? {
                sleep(rest).await;
            }
            Ok(self.done())
        }
    }
}

/// How many of the first `sizes` fit in `bytes`. The last may run over, so one always does.
pub(crate) fn leading(sizes: impl Iterator<Item = i64>, bytes: i64) -> usize {
    let before = sizes.scan(0, |used, size| Some(std::mem::replace(used, *used + size)));
    before.take_while(|used| *used < bytes).count()
}
