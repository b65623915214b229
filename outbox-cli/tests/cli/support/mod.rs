//! What the tests share: a private outbox, a private corner of a broker, and the binary.

mod database;
mod process;
mod topic;
mod traffic;

use std::time::{Duration, Instant};

use outbox_core::{Message, Payload};

pub use database::{DATABASES, Database, Engine};
pub use process::{Invocation, Running, outbox};
pub use topic::{BROKERS, Kind, Topic, behind_proxy};
pub use traffic::Traffic;

/// Generous, because the machine may be overloaded.
pub const DEADLINE: Duration = Duration::from_secs(90);

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

/// The path of one of the test servers' certificates or keys.
pub fn pem(name: &str) -> String {
    format!("{}/{name}", server("TEST_TLS_DIR"))
}

/// A name that no other test uses, fit for a schema, topic, stream or queue.
pub fn unique() -> String {
    format!("cli{:016x}", fastrand::u64(..))
}

/// The event `ORDER-VERSION`: the `version`-th of the aggregate `order`.
pub fn event(order: &str, version: i64) -> Message {
    let payload = Payload::Json(format!(r#"{{"version": {version}}}"#));
    Message::new("order", order, "order.changed", payload)
        .id(format!("{order}-{version}"))
        .aggregate_version(version)
}

/// Waits until `condition` holds, and fails naming `what` if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
}

/// Runs asynchronous cleanup from `Drop`, so that a failed test leaves nothing on a server either.
fn clean_up<F: Future<Output = Option<()>>>(work: impl FnOnce() -> F + Send) {
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async { tokio::time::timeout(DEADLINE, work()).await.ok() })
        });
    });
}
