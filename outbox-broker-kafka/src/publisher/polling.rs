//! The thread that serves one producer: it takes the delivery reports, and keeps the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outbox_broker_common::lock;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{Producer, PurgeConfig};

use super::context::Client;
use super::producer::Role;

/// How often deadlines are checked.
pub(super) const TICK: Duration = Duration::from_millis(100);

/// From this many answers in a tick, a producer that lingers anyway hands its reports over in
/// bulk, so that the relay is not woken for each.
const BUSY_FROM: usize = 1_000;

/// rdkafka does not tell which report is the last of its batch, so they are collected by time.
const COLLECT_FOR: Duration = Duration::from_millis(1);

/// Runs until it is the producer's last owner. Dropping one blocks, so no other thread should.
pub(super) fn serve(client: Arc<Client>) {
    let context = Arc::clone(client.context());
    let in_flight = &context.shared.in_flight;
    while Arc::strong_count(&client) > 1 {
        let now = Instant::now();
        in_flight.tick(now);
        if context.lingers && context.reports.take_answered() >= BUSY_FROM {
            while now.elapsed() < TICK {
                context.reports.collect(in_flight, || client.poll(COLLECT_FOR));
            }
        } else {
            client.poll(TICK);
        }
        // librdkafka would send the record again and again, for as long as its size allows it.
        if context.role == Role::Large && context.health.take_hang_up() {
            in_flight.fail_all_on(&context, Code::BrokerTransportFailure);
        }
        // Nothing times out in librdkafka, so what we gave up on could be stored at any later time.
        if context.is_retired() && client.in_flight_count() > 0 && !in_flight.has_any_on(&context) {
            // Waits for a run that is being queued. No other starts on a retired producer.
            drop(lock(&context.queueing_run));
            client.purge(PurgeConfig::default().queue().inflight());
        }
    }
}
