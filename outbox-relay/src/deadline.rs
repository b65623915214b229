//! Every call to a port has a deadline, whatever the adapter promises. A slow server is not a dead
//! one, so each allows for what the call has to carry. The state machine has the deadline for runs.

use std::time::Duration;

use outbox_core::limits::transfer_time;
use outbox_core::silence::unless_silent;
use outbox_core::{Broker, BrokerError, Outcome, Outgoing, StoreError};
use tokio::time::{sleep, timeout};

/// Adapters give up on a silent broker sooner, and know better why.
const PUBLISH: Duration = Duration::from_secs(25);
const PROBE: Duration = Duration::from_secs(12);
/// For calls that touch a row or two.
pub(crate) const LEASE_CALL: Duration = Duration::from_secs(8);
pub(crate) const STEP: Duration = Duration::from_secs(15);

/// `ahead` is the most bytes that may have to cross the link before the answer can come.
pub(crate) async fn publish(broker: &impl Broker, message: &Outgoing, ahead: usize) -> Outcome {
    let limit = PUBLISH + transfer_time(ahead);
    let outcome = timeout(limit, broker.publish(message)).await;
    outcome.unwrap_or_else(|_| Outcome::Unknown(silent("the broker", limit)))
}

pub(crate) async fn probe(broker: &impl Broker, ahead: usize) -> Result<(), BrokerError> {
    let limit = PROBE + transfer_time(ahead);
    let answer = timeout(limit, broker.probe()).await;
    answer.unwrap_or_else(|_| Err(BrokerError::Unavailable(silent("the broker", limit))))
}

/// Gives up once the call has heard nothing for `limit`.
pub(crate) async fn store<T, E: From<StoreError>>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let answer = unless_silent(|| sleep(limit), call).await;
    answer.unwrap_or_else(|| Err(StoreError::Unavailable(silent("the database", limit)).into()))
}

fn silent(who: &str, limit: Duration) -> String {
    format!("{who} did not answer within {} s", limit.as_secs())
}
