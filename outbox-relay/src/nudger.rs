use outbox_core::CommitListener;
use tokio::sync::watch;

/// Wakes a relay, so that an event does not wait for the next poll. It is cheap to clone and call.
///
/// It reaches only the lanes that this relay owns. Their owners find other events by polling.
#[derive(Clone, Debug)]
pub struct Nudger(
    /// It changes on each nudge, and is true while every commit brings one.
    watch::Sender<bool>,
);

impl Nudger {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(false))
    }

    /// Says that an event has just been committed.
    pub fn nudge(&self) {
        self.0.send_modify(|_| ());
    }

    /// Awaits a commit, such as `tx.commit()`, and then wakes the relay.
    pub async fn after<T>(&self, commit: impl Future<Output = T>) -> T {
        let committed = commit.await;
        self.nudge();
        committed
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }
}

impl CommitListener for Nudger {
    fn committed(&self) {
        self.nudge();
    }

    fn hears_every_commit(&self, every: bool) {
        self.0.send_replace(every);
    }
}
