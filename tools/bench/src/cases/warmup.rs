//! Untimed work that spares the first contender a cold server.

use anyhow::Result;

use crate::broker::{Destination, Headers};
use crate::database::Db;
use crate::events::Events;
use crate::lab::Lab;
use crate::options::{Broker, Case, Database, chosen_or_all};

const SCENARIO: &str = "Warming up";

/// Warms the servers that `cases` will use.
pub(super) async fn run(lab: &Lab, cases: &[Case]) {
    if chosen_or_all(&lab.options.database).contains(&Database::Postgres) {
        lab.prepared(SCENARIO, "Postgres", postgres(lab)).await;
    }
    let publishes = cases.iter().any(|case| case.uses_a_broker());
    if publishes && chosen_or_all(&lab.options.broker).contains(&Broker::Kafka) {
        lab.prepared(SCENARIO, "Kafka", kafka(lab)).await;
    }
}

/// A new server has yet to touch its shared buffers and to create its log's files.
async fn postgres(lab: &Lab) -> Result<()> {
    Db::with_outbox(lab, Database::Postgres).await?.load(&Events::new(300_000, 256, 10_000)).await
}

/// The JVM compiles what it runs often. Large batches exercise its code for each record, and only
/// many small ones its code for each request.
async fn kafka(lab: &Lab) -> Result<()> {
    let (backlog, trickle) = (Events::new(300_000, 256, 10_000), Events::new(15_000, 256, 10_000));
    Destination::create(lab, Broker::Kafka).await?.publish_bare(&backlog, Headers::Ours).await?;

    let topic = Destination::create(lab, Broker::Kafka).await?;
    let observer = topic.observe(&trickle).await?;
    topic.publish_unbatched(&trickle).await?;
    observer.complete(|| Ok(())).await.map(drop)
}
