//! One librdkafka producer's state, and what it calls back: for its log, for a record's partition,
//! and with delivery reports.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};

use super::in_flight::{InFlight, SendId};
use super::partitions::Partitions;
use super::producer::Role;
use super::report::Reports;
use super::runs::Pauses;
use crate::health::Health;

pub(super) type Client = BaseProducer<Context, Partitions>;

/// What all the producers of one publisher have in common.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) partitions: Partitions,
    pub(super) in_flight: InFlight,
    pub(super) pauses: Pauses,
}

pub(super) struct Context {
    pub(super) role: Role,
    pub(super) lingers: bool,
    pub(super) shared: Arc<Shared>,
    pub(super) health: Health,
    pub(super) reports: Reports,
    /// Held while a run is being queued. A purge in the middle of that would take the run's first
    /// half, and let the second be stored.
    pub(super) queueing_run: Mutex<()>,
    retired: AtomicBool,
}

impl Context {
    pub(super) fn new(role: Role, lingers: bool, shared: Arc<Shared>, health: Health) -> Self {
        Self {
            role,
            lingers,
            shared,
            health,
            reports: Reports::default(),
            queueing_run: Mutex::default(),
            retired: AtomicBool::new(false),
        }
    }

    /// Sends later records to a new producer. Those under way finish on this one, and then
    /// whatever it still has is purged.
    pub(super) fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.health.generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.health.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.error(error, reason);
    }
}

impl ProducerContext<Partitions> for Context {
    type DeliveryOpaque = SendId;

    fn delivery(&self, result: &DeliveryResult<'_>, id: SendId) {
        self.reports.add(id, result, &self.shared.in_flight);
    }

    fn get_custom_partitioner(&self) -> Option<&Partitions> {
        Some(&self.shared.partitions)
    }
}
