//! Short forms of a store's calls. A message is named like `a1`, and its aggregate is its letter.

use std::time::Duration;

use outbox_core::inbox::{
    Admission, Aggregate, AggregateKey, Begun, Cause, Claim, Deferral, Head, InboxStore,
    InboxTransaction, Key, Parked, Parking, Tries,
};
use outbox_core::{Incoming, Payload, Timestamp};

use super::InboxFixture;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3_600);
const SOURCE: &str = "shop";

pub struct Instance<S> {
    pub store: S,
    /// When the broker stored the messages that it is given.
    pub stored_at: Option<Timestamp>,
}

pub async fn instance<F: InboxFixture>(fixture: &F) -> Instance<F::Store> {
    Instance::start(fixture.store("billing", HOUR)).await
}

pub fn key(name: &str) -> Key<'_> {
    Key::new(SOURCE, name).unwrap()
}

fn aggregate(name: &str) -> Aggregate<'_> {
    Aggregate { source: SOURCE, kind: "order", id: &name[..1] }
}

pub fn deferral(retry_in: Option<Duration>) -> Deferral {
    Deferral { why: "a bug".into(), tries: Tries::default(), retry_in }
}

pub fn due_now() -> Cause {
    Cause::Deferred(deferral(Some(Duration::ZERO)))
}

impl<S: InboxStore> Instance<S> {
    pub async fn start(store: S) -> Self {
        store.check(None).await.unwrap();
        store.prepare().await.unwrap();
        Self { store, stored_at: None }
    }

    pub fn aggregate(&self, name: &str) -> AggregateKey {
        self.store.aggregate_key(aggregate(name))
    }

    pub fn message(&self, name: &str) -> Incoming {
        Incoming {
            destination: "orders".into(),
            key: Some(name[..1].into()),
            attributes: vec![("id".into(), name.into())],
            headers: vec![("Note".into(), "é\0'\"😀".into()), ("Note".into(), String::new())],
            content_type: Some("application/protobuf".into()),
            body: Payload::Bytes((0..=255).collect()),
            stored_at: self.stored_at,
        }
    }

    pub async fn begin(&self, names: &str) -> Begun<S::Transaction> {
        let aggregates = Vec::from_iter(names.split(' ').map(|name| self.aggregate(name)));
        let claim =
            |(name, aggregate)| Claim { key: key(name), stored_at: self.stored_at, aggregate };
        let claims = Vec::from_iter(names.split(' ').zip(&aggregates).map(claim));
        let begun = self.store.begin(&claims, MINUTE).await.unwrap();
        let admits_any = begun.admissions.contains(&Admission::First);
        assert_eq!(begun.transaction.is_some(), admits_any, "{:?}", begun.admissions);
        begun
    }

    /// Begins and commits.
    pub async fn apply(&self, names: &str) -> Vec<Admission> {
        let Begun { admissions, transaction } = self.begin(names).await;
        if let Some(transaction) = transaction {
            transaction.commit().await.unwrap();
        }
        admissions
    }

    pub async fn park(&self, name: &str, cause: Cause) -> Parked {
        let parking = Parking {
            message: &self.message(name),
            id: Some(name),
            event_type: Some("paid"),
            aggregate: aggregate(name),
            cause: &cause,
        };
        self.store.park(parking).await.unwrap()
    }

    pub async fn resume(&self, letter: &str) -> Option<(S::Transaction, Head)> {
        self.store.resume(&self.aggregate(letter), MINUTE).await.unwrap()
    }

    /// The aggregate's due head, which stays where it is.
    pub async fn peek(&self, letter: &str) -> Option<Head> {
        let (transaction, head) = self.resume(letter).await?;
        transaction.roll_back().await.unwrap();
        Some(head)
    }

    pub async fn defer(&self, letter: &str, row: i64, deferral: Deferral) {
        self.store.defer_head(&self.aggregate(letter), row, &deferral).await.unwrap();
    }
}
