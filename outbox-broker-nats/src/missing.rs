//! Telling a subject without a stream from a slow server.
//!
//! The server reports such a subject at once, unless a plain subscriber listens to it. Then each
//! publish would hold its place in the relay's window until it timed out, and thousands of them
//! would keep other subjects waiting.

use std::future::pending;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

use crate::api::Api;
use crate::connector::Connector;
use crate::recent::RecentAnswers;

/// After a publish has timed out for want of a stream, later ones ask early for this long.
const ASK_EARLY_FOR: Duration = Duration::from_secs(60);
/// How long such a publish waits for its acknowledgement before it asks.
const ASK_AFTER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct MissingStreams {
    answers: RecentAnswers<bool>,
    last_timeout: watch::Sender<Option<Instant>>,
    /// One publish at a time locks this, and waits for its whole timeout instead of asking early.
    /// Only such a timeout prolongs the early asking. The API's answer must not, because it also
    /// calls a stream missing that is in another domain or account, and works.
    waiting_in_full: Mutex<()>,
}

impl MissingStreams {
    /// Whether the server says that no stream stores `subject`.
    pub async fn contains(&self, connector: &Connector, subject: &str) -> bool {
        let ask = async {
            let Ok(api) = Api::connect(connector).await else { return false };
            api.streams_for(subject).await.is_ok_and(|streams| streams.is_empty())
        };
        self.answers.get(subject, ask).await
    }

    /// Notes that a publish timed out for want of a stream.
    pub fn note_timeout(&self) {
        self.last_timeout.send_replace(Some(Instant::now()));
    }

    /// Whether [`detect_early`](Self::detect_early) has anything to do.
    pub fn asks_early(&self) -> bool {
        self.last_timeout.borrow().is_some_and(|at| at.elapsed() < ASK_EARLY_FOR)
    }

    /// Ends if `subject` is found to have no stream, so that a publish to it can stop waiting.
    /// Otherwise it never ends.
    pub async fn detect_early(&self, connector: &Connector, subject: &str) {
        if self.asks_early() {
            // Boxed, to keep the future of every other publish small.
            Box::pin(self.ask_early(connector, subject)).await;
        } else {
            pending().await
        }
    }

    async fn ask_early(&self, connector: &Connector, subject: &str) {
        sleep(ASK_AFTER).await;
        let waiting_in_full = self.waiting_in_full.try_lock();
        if waiting_in_full.is_ok() || !self.contains(connector, subject).await {
            pending().await
        }
    }
}
