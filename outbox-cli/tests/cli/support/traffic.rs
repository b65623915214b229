use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::{Message, Payload};

use super::{Database, Engine, Topic};

const WRITERS: usize = 6;
const ORDERS_EACH: usize = 3;

/// What concurrent writers have committed: every version of every order, from 0 without a gap.
pub struct Traffic {
    pub events: usize,
}

impl Traffic {
    /// Writes for as long as `meanwhile` runs. The writers linger before they commit, so their
    /// commits overtake each other.
    pub async fn during<T>(database: &Database, meanwhile: impl Future<Output = T>) -> (Self, T) {
        let (over, events) = (Cell::new(false), Cell::new(0));
        let turns = tokio::sync::Mutex::new(());
        let write = async |writer: usize| {
            let mut random = fastrand::Rng::with_seed(writer as u64);
            for version in (0..).take_while(|version| *version < 10 || !over.get()) {
                let orders = (0..ORDERS_EACH)
                    .map(|order| Self::event(&format!("{writer}.{order}"), version));
                let pause = Duration::from_millis(random.u64(5..60));
                if database.engine == Engine::Sqlite {
                    // Its lock has no queue. On a slow disk, writers that lingered or did not take
                    // turns would hold it all the time, and starve each other and the relays.
                    let _turn = turns.lock().await;
                    tokio::time::sleep(pause).await;
                    database.enqueue(orders).await;
                } else {
                    database.enqueue_slowly(orders, pause).await;
                }
                events.set(events.get() + ORDERS_EACH);
            }
        };
        let meanwhile = async { (meanwhile.await, over.set(true)).0 };
        let (_, result) = tokio::join!(join_all((0..WRITERS).map(write)), meanwhile);
        (Self { events: events.get() }, result)
    }

    /// Requires that all of it arrives, byte for byte, and that each order's events first arrive in
    /// order. Returns the number of repeats.
    pub async fn arrives_at(&self, topic: &Topic) -> usize {
        let arrived = topic.receives(self.events).await;
        let mut next = HashMap::new();
        for message in &arrived {
            let order = message.attribute("subject").unwrap();
            let version: i64 = message.attribute("aggregateversion").unwrap().parse().unwrap();
            let expected = next.entry(order).or_insert(0);
            assert!(version <= *expected, "order {order}: {version} arrived before {expected}");
            *expected += i64::from(version == *expected);
            assert_eq!(message.attribute("id").unwrap(), format!("{order}-{version}"));
            assert_eq!(message.body.as_bytes(), payload(version).as_bytes());
        }
        assert_eq!(next.values().sum::<i64>(), self.events as i64);
        arrived.len() - self.events
    }

    pub fn event(order: &str, version: i64) -> Message {
        let message = Message::new("order", order, "order.changed", payload(version));
        message.id(format!("{order}-{version}")).aggregate_version(version)
    }
}

/// Bodies that any parsing or re-encoding on the way would alter.
fn payload(version: i64) -> Payload {
    match version % 4 {
        0 => Payload::Json(format!(
            "{{ \"z\":{version},\n\t\"a\": 9007199254740993, \"z\": 1.10 }} "
        )),
        1 => Payload::Json(r#"["\u0000", "é\u00e9 🧾"]"#.into()),
        2 => Payload::Bytes((0..=255).chain(version.to_le_bytes()).collect()),
        _ => Payload::Bytes(Vec::new()),
    }
}
