//! Carries a delivery report from the polling thread to the future that waits for it.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use crate::health::Health;

/// One allocation for each record. A tokio channel would take two, and would spend the task's
/// cooperative budget: of thousands of ready publishes, only 128 would finish in each pass.
#[derive(Default)]
pub(crate) struct Report {
    verdict: OnceLock<Result<(), Code>>,
    waker: AtomicWaker,
}

impl Report {
    pub(super) fn verdict(&self) -> impl Future<Output = Result<(), Code>> {
        poll_fn(|context| {
            if self.verdict.get().is_none() {
                self.waker.register(context.waker());
            }
            // Read again: a report that came before the waker was in place woke nobody.
            self.verdict.get().copied().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

pub(super) fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

impl ProducerContext for Health {
    type DeliveryOpaque = Arc<Report>;

    fn delivery(&self, result: &DeliveryResult<'_>, report: Arc<Report>) {
        report.verdict.get_or_init(|| result.as_ref().map(drop).map_err(|(error, _)| code(error)));
        report.waker.wake();
    }
}
