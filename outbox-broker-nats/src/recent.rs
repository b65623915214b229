//! Answers from the last second, so that a window full of publishes asks the server once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::Instant;

const LASTS: Duration = Duration::from_secs(1);

pub(crate) struct Recent<T>(Mutex<Answers<T>>);

struct Answers<T> {
    since: Instant,
    by_key: HashMap<String, Arc<OnceCell<T>>>,
}

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self { since: Instant::now(), by_key: HashMap::new() }
    }
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    /// Callers with the same key share one `find`. Other keys do not wait for it.
    pub async fn get(&self, key: &str, find: impl Future<Output = T>) -> T {
        let answer = {
            let mut answers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if answers.since.elapsed() > LASTS {
                *answers = Answers::default();
            }
            answers.by_key.entry(key.to_owned()).or_default().clone()
        };
        answer.get_or_init(|| find).await.clone()
    }
}
