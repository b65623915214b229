//! librdkafka blocks, so its calls run on threads of their own. Tokio's blocking pool would make
//! the runtime wait for them when it shuts down.

use std::thread;

use outbox_core::BrokerError::{self, Unavailable};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<(), BrokerError> {
    // A function that gives a secret runs on the caller's runtime.
    let runtime = Handle::try_current().ok();
    let work = move || {
        let _entered = runtime.as_ref().map(Handle::enter);
        work();
    };
    match thread::Builder::new().name("outbox-kafka".into()).spawn(work) {
        Ok(_) => Ok(()),
        Err(error) => Err(Unavailable(format!("cannot start a thread for Kafka: {error}"))),
    }
}

/// Runs `work` on a new thread, and waits for its result.
pub(crate) async fn run_on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, BrokerError> {
    let (done, result) = oneshot::channel();
    spawn(move || drop(done.send(work())))?;
    result.await.map_err(|_| stopped())
}

pub(crate) fn stopped() -> BrokerError {
    Unavailable("the Kafka client stopped unexpectedly".into())
}
