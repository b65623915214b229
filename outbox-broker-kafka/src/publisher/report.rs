//! Checks a delivery report, and carries it from the polling thread to the future that waits.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::DeliveryResult;

/// One record's result. It takes one allocation, where a tokio channel would take two. A channel
/// would also spend the task's cooperative budget: of thousands of ready publishes, only 128 would
/// finish in each pass.
#[derive(Default)]
pub(super) struct DeliveryReport {
    result: OnceLock<Result<(), Code>>,
    waker: AtomicWaker,
}

impl DeliveryReport {
    pub(super) fn complete(&self, result: Result<(), Code>) {
        self.result.get_or_init(|| result);
        self.waker.wake();
    }

    pub(super) fn wait(&self) -> impl Future<Output = Result<(), Code>> {
        poll_fn(|context| {
            if self.result.get().is_none() {
                self.waker.register(context.waker());
            }
            // Read again: a report that came before the waker was in place woke nobody.
            self.result.get().copied().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

/// Believes a report of success only if the server gave the record an offset. Any other is
/// `NoOffset`.
///
/// When a batch is stored, librdkafka reports the batches before it as delivered too. But a server
/// takes any sequence number from a producer that is new to it, so it may have refused them.
pub(super) struct OffsetCheck {
    /// A batch that the server calls a duplicate has the offset -1, and librdkafka numbers its
    /// records on from there. This is the next such number, or negative outside such a batch.
    /// Only the polling thread uses it.
    next_false_offset: AtomicI64,
}

impl Default for OffsetCheck {
    fn default() -> Self {
        Self { next_false_offset: AtomicI64::new(-1) }
    }
}

impl OffsetCheck {
    pub(super) fn check(&self, result: &DeliveryResult<'_>) -> Result<(), Code> {
        let offset = result.as_ref().map_err(|(error, _)| code(error))?.offset();
        if offset < 0 || offset == self.next_false_offset.load(Relaxed) {
            self.next_false_offset.store(offset + 1, Relaxed);
            return Err(Code::NoOffset);
        }
        self.next_false_offset.store(-1, Relaxed);
        Ok(())
    }
}

pub(super) fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}
