use outbox_core::{EventId, Message, Store};

use crate::{EventState, MemoryStore, MemoryTransaction};

/// A store, and the writers and operators around it. Its methods panic if they fail.
pub trait StoreFixture: Sized {
    /// The store under test. It starts empty, with one lane, and keeps history.
    type Store: Store;
    /// A writer's open transaction.
    type Writer;

    /// The store.
    fn store(&self) -> &Self::Store;

    /// Which of the optional cases apply.
    fn capabilities(&self) -> Capabilities;

    /// Enqueues `messages`, in order, in one transaction, and commits it.
    fn enqueue(&self, messages: Vec<Message>) -> impl Future<Output = ()> {
        async { self.commit(self.begin(messages).await).await }
    }

    /// Enqueues `messages`, in order, in a transaction that stays open.
    ///
    /// Without [`Capabilities::concurrent_writers`], only the default `enqueue` calls this.
    fn begin(&self, messages: Vec<Message>) -> impl Future<Output = Self::Writer>;

    /// Commits an open transaction.
    fn commit(&self, writer: Self::Writer) -> impl Future<Output = ()>;

    /// Rolls an open transaction back.
    fn roll_back(&self, writer: Self::Writer) -> impl Future<Output = ()>;

    /// Changes the number of lanes.
    fn set_lanes(&self, count: u32) -> impl Future<Output = ()>;

    /// Stops or resumes publishing.
    fn set_paused(&self, paused: bool) -> impl Future<Output = ()>;

    /// Makes the head with this event id due. It is retrying or dead.
    fn retry(&self, event: &str) -> impl Future<Output = ()>;

    /// Discards the head with this event id. It is retrying or dead.
    fn discard(&self, event: &str) -> impl Future<Output = ()>;

    /// The id and state of every committed event, in any order.
    fn states(&self) -> impl Future<Output = Vec<(EventId, EventState)>>;

    /// Removes what the fixture made. It runs after a failed case too.
    fn clean_up(self) -> impl Future<Output = ()> {
        async {}
    }
}

/// What sets one database apart from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Others can write while a transaction is open. SQLite has one writer at a time.
    pub concurrent_writers: bool,
}

impl StoreFixture for MemoryStore {
    type Store = Self;
    type Writer = MemoryTransaction;

    fn store(&self) -> &Self {
        self
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { concurrent_writers: true }
    }

    async fn begin(&self, messages: Vec<Message>) -> MemoryTransaction {
        let mut transaction = Self::begin(self);
        for message in messages {
            transaction.enqueue(message).expect("the message is valid");
        }
        transaction
    }

    async fn commit(&self, writer: MemoryTransaction) {
        writer.commit();
    }

    async fn roll_back(&self, writer: MemoryTransaction) {
        drop(writer);
    }

    async fn set_lanes(&self, count: u32) {
        Self::set_lanes(self, count);
    }

    async fn set_paused(&self, paused: bool) {
        Self::set_paused(self, paused);
    }

    async fn retry(&self, event: &str) {
        assert!(Self::retry(self, event), "{event} is no head");
    }

    async fn discard(&self, event: &str) {
        assert!(Self::discard(self, event), "{event} is no head");
    }

    async fn states(&self) -> Vec<(EventId, EventState)> {
        self.events().into_iter().map(|event| (event.envelope.id.clone(), event.state)).collect()
    }
}
