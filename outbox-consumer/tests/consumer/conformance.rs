//! The testkit's suite for `InboxStore`, on the SQL inbox.

use std::marker::PhantomData;
use std::time::Duration;

use outbox_sql::inbox::{Inbox, SqlInbox};
use outbox_testkit::conformance::inbox::InboxFixture;

use crate::fixture::{Counted, Site};
use crate::variant::{Sql, Variant};

pub struct Fixture<V>(Site, PhantomData<V>);

impl<V: Variant> Fixture<V> {
    pub async fn new() -> Self {
        Self(Site::new(V::DIALECT).await, PhantomData)
    }
}

impl<V: Variant> InboxFixture for Fixture<V> {
    type Store = SqlInbox<V::Connection>;

    fn store(&self, consumer: &str, retention: Duration) -> Self::Store {
        let inbox = Inbox::named(consumer).in_table(&format!("{}.inbox", self.0.schema)).unwrap();
        inbox.retention(retention).store(V::pool(&self.0.url))
    }

    async fn write_effect(&self, connection: &mut V::Connection) {
        connection.run(&Counted { counter: 0, step: 0 }.sql(&self.0.prefix)).await.unwrap();
    }

    async fn effects(&self) -> u64 {
        self.0.number("SELECT n FROM @counters WHERE id = 0").await as u64
    }

    async fn clean_up(&self) {
        self.0.drop_tables().await;
    }
}
