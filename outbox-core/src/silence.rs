//! A deadline that measures silence, for calls to a database.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

/// Runs `call`, and gives up once it has heard nothing for as long as a `timer` runs.
///
/// A call is woken when something arrives for it, whatever its driver. So each wake-up starts a new
/// timer, and a slow server is not taken for a dead one.
pub async fn unless_silent<T, S: Future<Output = ()>>(
    timer: impl Fn() -> S,
    call: impl Future<Output = T>,
) -> Option<T> {
    let (mut call, mut silence) = (pin!(call), pin!(timer()));
    let was_woken = Arc::new(AtomicBool::new(false));
    poll_fn(|context| {
        if was_woken.swap(false, SeqCst) {
            silence.set(timer());
        }
        // With a waker of its own, so that the wake-ups of whatever shares its task do not count.
        let noting = Noting { was_woken: was_woken.clone(), task: context.waker().clone() };
        match call.as_mut().poll(&mut Context::from_waker(&Arc::new(noting).into())) {
            Poll::Ready(answer) => Poll::Ready(Some(answer)),
            Poll::Pending => silence.as_mut().poll(context).map(|()| None),
        }
    })
    .await
}

struct Noting {
    was_woken: Arc<AtomicBool>,
    task: Waker,
}

impl Wake for Noting {
    fn wake(self: Arc<Self>) {
        self.was_woken.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}
