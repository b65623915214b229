//! Answers from the last second, so that thousands of publishes ask the server only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_broker_common::lock;
use tokio::sync::OnceCell;
use tokio::time::Instant;

const MAX_AGE: Duration = Duration::from_secs(1);

pub(crate) struct RecentAnswers<T>(Mutex<Answers<T>>);

struct Answers<T> {
    since: Instant,
    by_key: HashMap<String, Arc<OnceCell<T>>>,
}

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self { since: Instant::now(), by_key: HashMap::new() }
    }
}

impl<T> Default for RecentAnswers<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> RecentAnswers<T> {
    /// Callers with the same key share one `find`. Other keys do not wait for it.
    pub async fn get(&self, key: &str, find: impl Future<Output = T>) -> T {
        let answer = {
            let mut answers = lock(&self.0);
            if answers.since.elapsed() > MAX_AGE {
                *answers = Answers::default();
            }
            answers.by_key.entry(key.to_owned()).or_default().clone()
        };
        answer.get_or_init(|| find).await.clone()
    }
}
