//! Checks that the cluster answers, without taking a slow link for a dead one.

use std::thread::sleep;
use std::time::{Duration, Instant};

use outbox_core::BrokerError;
use rdkafka::producer::Producer;

use super::context::Client;
use super::in_flight::SILENCE;
use super::polling::TICK;

/// An acknowledgement this soon after the probe began may have left the server before it.
const IN_TRANSIT: Duration = Duration::from_secs(1);

/// Blocks until a server answers the question or, since that queues behind records, a record.
pub(super) fn probe(client: &Client, topic: &str) -> Result<(), BrokerError> {
    let context = client.context();
    let in_flight = &context.shared.in_flight;
    let started = Instant::now();
    let result = context.health.round_trip(client.client(), topic);
    if !matches!(result, Err(BrokerError::Unavailable(_)))
        || client.client().fatal_error().is_some()
    {
        return result;
    }
    loop {
        let may_be_queued = in_flight.has_any_on(context) && started.elapsed() < SILENCE;
        if in_flight.was_acknowledged_after(started + IN_TRANSIT) {
            return Ok(());
        }
        if !may_be_queued {
            return result;
        }
        sleep(TICK);
    }
}
