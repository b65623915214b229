//! Every call to a port has a deadline, whatever the adapter promises.

use std::time::Duration;

use outbox_core::{Broker, BrokerError, Outcome, Outgoing, StoreError};
use tokio::time::timeout;

/// Adapters give up on a silent broker sooner, and know better why. A publish may also have to wait
/// for a whole window ahead of it.
const PUBLISH: Duration = Duration::from_secs(25);
const PROBE: Duration = Duration::from_secs(12);
/// For calls that touch a row or two.
pub(crate) const LEASE_CALL: Duration = Duration::from_secs(8);
pub(crate) const STEP: Duration = Duration::from_secs(15);

pub(crate) async fn publish(broker: &impl Broker, message: &Outgoing) -> Outcome {
    let outcome = timeout(PUBLISH, broker.publish(message)).await;
    outcome.unwrap_or_else(|_| Outcome::Unknown(silent("the broker", PUBLISH)))
}

pub(crate) async fn probe(broker: &impl Broker) -> Result<(), BrokerError> {
    let answer = timeout(PROBE, broker.probe()).await;
    answer.unwrap_or_else(|_| Err(BrokerError::Unavailable(silent("the broker", PROBE))))
}

pub(crate) async fn store<T, E: From<StoreError>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let answer = timeout(limit, call).await;
    answer.unwrap_or_else(|_| Err(StoreError::Unavailable(silent("the database", limit)).into()))
}

fn silent(who: &str, limit: Duration) -> String {
    format!("{who} did not answer within {} s", limit.as_secs())
}
