//! What a producer calls back: for its log, for a record's partition, and with delivery reports.

use std::sync::Arc;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};

use super::partitions::Partitions;
use super::report::{DeliveryReport, OffsetCheck};
use crate::health::Health;

pub(super) type Client = BaseProducer<Context, Partitions>;

pub(super) struct Context {
    pub(super) health: Health,
    pub(super) partitions: Arc<Partitions>,
    offset_check: OffsetCheck,
}

impl Context {
    pub(super) fn new(partitions: Arc<Partitions>) -> Self {
        Self { health: Health::default(), partitions, offset_check: OffsetCheck::default() }
    }
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.health.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.health.error(error, reason);
    }
}

impl ProducerContext<Partitions> for Context {
    type DeliveryOpaque = Arc<DeliveryReport>;

    fn delivery(&self, result: &DeliveryResult<'_>, report: Arc<DeliveryReport>) {
        report.complete(self.offset_check.check(result));
    }

    fn get_custom_partitioner(&self) -> Option<&Partitions> {
        Some(&self.partitions)
    }
}
