//! Rules out missing topics in bulk.
//!
//! Asking about a topic by name takes a thread and a round trip, and if it is missing, librdkafka
//! asks again every second for as long as the producer lives. So only a few topics that may be
//! missing are asked about by name. The others are first looked for in a list of all topics.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_broker_common::{Attempt, lock};
use outbox_core::Outcome;

use super::context::Client;
use super::topics;
use crate::threads::run_on_thread;

const MAX_ASKED_BY_NAME: usize = 16;

/// A large cluster's list is megabytes long, so each is reused for this long.
const FRESH_FOR: Duration = Duration::from_secs(1);

type Names = Arc<HashSet<String>>;

#[derive(Default)]
pub(super) struct TopicList {
    /// Asked about by name, and not found so far.
    asked: Mutex<HashSet<String>>,
    latest: Mutex<Option<Attempt<Names, Outcome>>>,
}

impl TopicList {
    /// Whether to ask about the topic by name. If not, it is missing or hidden from this user.
    pub(super) async fn may_exist(
        &self,
        topic: &str,
        client: &Arc<Client>,
    ) -> Result<bool, Outcome> {
        Ok(self.has_room_for(topic) || self.list(client).result().await?.contains(topic))
    }

    pub(super) fn found(&self, topic: &str) {
        lock(&self.asked).remove(topic);
    }

    fn has_room_for(&self, topic: &str) -> bool {
        let mut asked = lock(&self.asked);
        if asked.len() < MAX_ASKED_BY_NAME {
            asked.insert(topic.into());
        }
        asked.contains(topic)
    }

    fn list(&self, client: &Arc<Client>) -> Attempt<Names, Outcome> {
        let mut latest = lock(&self.latest);
        latest.take_if(|attempt| attempt.peek().is_some() && attempt.age() >= FRESH_FOR);
        latest.get_or_insert_with(|| Attempt::start(fetch(Arc::clone(client)))).clone()
    }
}

async fn fetch(client: Arc<Client>) -> Result<Names, Outcome> {
    let names = run_on_thread(move || topics::list(&client)).await;
    names.map_err(|error| Outcome::Unknown(error.to_string()))?.map(Arc::new)
}
