use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

type Fetching = Pin<Box<dyn Future<Output = Result<String, String>> + Send>>;

/// A password or a token that changes, as a function that gives the present one. It is called for
/// each new connection, perhaps for several at once, and has [`DEADLINE`](Self::DEADLINE) to answer.
///
/// ```
/// # async fn ask_the_vault() -> std::io::Result<String> { Ok("hunter2".into()) }
/// let password = outbox_core::Secret::new(|| async { ask_the_vault().await });
/// ```
#[derive(Clone)]
pub struct Secret(Arc<dyn Fn() -> Fetching + Send + Sync>);

impl Secret {
    /// How long the function may take. Then its future is dropped.
    pub const DEADLINE: Duration = Duration::from_secs(10);

    /// What `fetch` returns is never logged. Its error is, so that must quote no secret.
    pub fn new<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        Self(Arc::new(move || {
            let fetching = fetch();
            Box::pin(async { fetching.await.map_err(|error| error.into().to_string()) })
        }))
    }

    /// For adapters: the present value, or why there is none. `sleep` is their runtime's timer.
    pub async fn fetch<S: Future<Output = ()>>(
        &self,
        sleep: impl FnOnce(Duration) -> S,
    ) -> Result<String, String> {
        let mut fetching = self.0();
        let mut deadline = pin!(sleep(Self::DEADLINE));
        let late = |()| Err(format!("it did not come within {} s", Self::DEADLINE.as_secs()));
        poll_fn(|context| match fetching.as_mut().poll(context) {
            Poll::Pending => deadline.as_mut().poll(context).map(late),
            fetched => fetched,
        })
        .await
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}
