//! One librdkafka producer, and the topics it knows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outbox_broker_common::{Attempt, lock};
use outbox_core::{BrokerError, Outcome};
use rdkafka::ClientConfig;
use rdkafka::producer::Producer;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::context::{Client, Context};
use super::route::Route;
use super::setup::Setup;
use super::topic_list::TopicList;
use super::{polling, provision, topics};
use crate::health::{PROBE_TOPIC, cannot_build};
use crate::threads::{self, run_on_thread};

/// The most lookups that run at once, and likewise creations. Each takes a thread.
const MAX_THREADS: usize = 8;

/// Publishes to any more new topics fail at once, so that they do not fill the relay's window.
const MAX_AWAITING_CREATION: usize = 64;

/// librdkafka never forgets a topic, so it is rebuilt after this many.
const MAX_TOPICS: usize = 10_000;

/// For this long after its start, a failed lookup answers for later publishes to its topic.
const LOOK_UP_AGAIN_AFTER: Duration = Duration::from_millis(250);

type Lookup = Attempt<Arc<Route>, Outcome>;

pub(super) struct Connection {
    producer: Arc<Client>,
    /// It is searched for each record, and comparing a few names costs less than hashing one.
    topics: Mutex<BTreeMap<String, Lookup>>,
    topic_list: TopicList,
    lookups: Semaphore,
    /// Creating is slow, and a topic that exists must not queue behind it.
    creations: Semaphore,
    awaiting_creation: Semaphore,
}

impl Connection {
    /// Blocks until the cluster has answered.
    pub(super) fn open(config: &ClientConfig, context: Context) -> Result<Self, BrokerError> {
        let producer: Arc<Client> =
            Arc::new(config.create_with_context(context).map_err(cannot_build)?);
        let polled = Arc::clone(&producer);
        threads::spawn(move || polling::serve(polled))?;
        producer.context().health.round_trip(producer.client(), PROBE_TOPIC)?;
        Ok(Self {
            producer,
            topics: Mutex::default(),
            topic_list: TopicList::default(),
            lookups: Semaphore::new(MAX_THREADS),
            creations: Semaphore::new(MAX_THREADS),
            awaiting_creation: Semaphore::new(MAX_AWAITING_CREATION),
        })
    }

    pub(super) fn client(&self) -> &Client {
        &self.producer
    }

    pub(super) fn retire(&self) {
        self.producer.context().retire();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.producer.context().is_retired()
    }

    /// The way to the topic, if it has been found.
    pub(super) fn route(&self, topic: &str) -> Option<Arc<Route>> {
        lock(&self.topics).get(topic)?.peek()?.as_ref().ok().cloned()
    }

    /// Makes the producer ready to send to the topic, and creates it if provisioning covers it.
    pub(super) async fn prepare_route(
        self: &Arc<Self>,
        topic: &str,
        setup: &Arc<Setup>,
    ) -> Result<Arc<Route>, Outcome> {
        let listed = self.topic_list.may_exist(topic, &self.producer).await;
        let may_exist = listed.inspect_err(|_| self.retire())?;
        if !may_exist && !setup.provisions(topic) {
            return Err(topics::unlisted(topic));
        }
        let route = self.share_lookup(topic, may_exist, setup).result().await?;
        self.topic_list.found(topic);
        Ok(route)
    }

    fn share_lookup(self: &Arc<Self>, topic: &str, may_exist: bool, setup: &Arc<Setup>) -> Lookup {
        let mut topics = lock(&self.topics);
        if let Some(lookup) = topics.get(topic).filter(|lookup| !should_retry(lookup)) {
            return lookup.clone();
        }
        if topics.len() >= MAX_TOPICS {
            self.retire();
        }
        let lookup = Arc::clone(self).find_or_create(topic.into(), may_exist, Arc::clone(setup));
        let route = Arc::new(Route::new(Arc::clone(&self.producer), topic));
        let lookup = async move { lookup.await.map(|()| route) };
        topics.entry(topic.into()).insert_entry(Attempt::start(lookup)).get().clone()
    }

    async fn find_or_create(
        self: Arc<Self>,
        topic: String,
        may_exist: bool,
        setup: Arc<Setup>,
    ) -> Result<(), Outcome> {
        let name = topic.clone();
        let look_up = move |producer: &Client| topics::look_up(producer, &name);
        if may_exist && self.run_when_free(&self.lookups, look_up).await? {
            return Ok(());
        }
        if !setup.provisions(&topic) {
            return Err(topics::missing(&topic));
        }
        let Ok(_permit) = self.awaiting_creation.try_acquire() else {
            return Err(Outcome::Unusable(format!(
                "Kafka topic {topic} waits its turn to be created"
            )));
        };
        let runtime = Handle::current();
        let create = move |producer: &Client| {
            provision::create(&topic, &setup.settings, runtime)?;
            topics::await_leaders(producer, &topic)
        };
        self.run_when_free(&self.creations, create).await
    }

    /// Runs blocking `work` once one of `threads` is free.
    async fn run_when_free<T: Send + 'static>(
        &self,
        threads: &Semaphore,
        work: impl FnOnce(&Client) -> Result<T, Outcome> + Send + 'static,
    ) -> Result<T, Outcome> {
        let _permit = threads.acquire().await;
        // During an outage, each of the waiting lookups would otherwise wait for its own timeout.
        if self.is_retired() {
            return Err(Outcome::Unknown("the connection to Kafka is being replaced".into()));
        }
        let producer = Arc::clone(&self.producer);
        let result = run_on_thread(move || work(&producer))
            .await
            .unwrap_or_else(|error| Err(Outcome::Unknown(error.to_string())));
        if let Err(Outcome::Unknown(_)) = result {
            self.retire();
        }
        result
    }
}

fn should_retry(lookup: &Lookup) -> bool {
    matches!(lookup.peek(), Some(Err(_))) && lookup.age() >= LOOK_UP_AGAIN_AFTER
}
