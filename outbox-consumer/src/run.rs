//! The loop: receiving, starting each aggregate's next task, and acknowledging.

use std::pin::pin;
use std::sync::Arc;

use outbox_core::inbox::{AggregateKey, InboxStore};
use outbox_core::{BrokerError, Incoming, Subscriber};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::outage::outage_delay;
use crate::queues::{LONGEST_STALL, Queues, ReadyTask, Task};
use crate::trace::handling_span;
use crate::workers::Workers;
use crate::{Consumer, Error};

impl<S: InboxStore> Consumer<S> {
    /// Handles messages until `shutdown` completes. Running handlers then get the shutdown timeout,
    /// and the subscriber ten seconds to hand over.
    ///
    /// It waits out any outage, and fails only on what waiting cannot mend, such as missing tables.
    /// Dropping the future is like a crash: what had not committed comes again.
    pub async fn run(
        self,
        subscriber: impl Subscriber,
        shutdown: impl Future<Output: Send> + Send,
    ) -> Result<(), Error> {
        let mut shutdown = pin!(shutdown);
        tokio::select! {
            biased;
            checked = self.wait_for_inbox() => checked?,
            _ = &mut shutdown => return Ok(()),
        }
        let queues = Queues::new(self.settings.max_bytes);
        let permits = Semaphore::new(self.settings.concurrency);
        let stopping = CancellationToken::new();
        let workers = Arc::new(Workers { consumer: self, permits, stopping });
        let mut running =
            Running { workers: workers.clone(), subscriber, queues, tasks: JoinSet::new() };
        let (found, due) = mpsc::channel(1);
        let result = tokio::select! {
            biased;
            _ = shutdown => Ok(()),
            never = workers.consumer.survey(found) => match never {},
            never = workers.consumer.clean_up() => match never {},
            error = running.work(due) => Err(error),
        };
        running.stop().await;
        result
    }
}

struct Running<S: InboxStore, B: Subscriber> {
    workers: Arc<Workers<S>>,
    subscriber: B,
    queues: Queues<B::Receipt>,
    tasks: JoinSet<(AggregateKey, Ended)>,
}

enum Ended {
    Done,
    /// Parked messages are left, and due.
    MoreToResume,
    /// The loop is stopping. Neither this message nor those behind it are touched again.
    Unfinished,
}

impl<S: InboxStore, B: Subscriber> Running<S, B> {
    async fn work(&mut self, mut due: mpsc::Receiver<Vec<AggregateKey>>) -> Error {
        let mut failures = 0_u32;
        let mut not_before = None;
        loop {
            self.workers.consumer.meter.unacknowledged.set(self.queues.messages as i64);
            tokio::select! {
                biased;
                Some(aggregates) = due.recv() => {
                    self.relieve_crowding();
                    aggregates.into_iter().for_each(|aggregate| self.resume(aggregate));
                }
                Some(joined) = self.tasks.join_next() => match joined {
                    Ok((aggregate, ended)) => self.finish_task(aggregate, ended),
                    Err(_) => return Error::Aborted,
                },
                received = receive(&mut self.subscriber, not_before), if !self.queues.is_full() => {
                    match received {
                        Ok((receipt, message)) => {
                            failures = 0;
                            not_before = None;
                            let delivery = self.workers.consumer.identify_message(message);
                            let ready = self.queues.deliver(receipt, delivery);
                            self.start(ready);
                        }
                        Err(BrokerError::Unavailable(error)) => {
                            tracing::warn!(error, "cannot receive; trying again");
                            self.workers.consumer.meter.broker_failures.inc();
                            failures = failures.saturating_add(1);
                            not_before = Some(Instant::now() + outage_delay(failures));
                        }
                        Err(error) => return error.into(),
                    }
                }
            }
        }
    }

    fn start(&mut self, ready: Option<ReadyTask>) {
        let Some(ReadyTask { aggregate, task, crowding }) = ready else { return };
        let workers = self.workers.clone();
        let task = async move {
            let ended = match task {
                Task::Deliver(delivery) => {
                    let span = handling_span(workers.consumer.name(), &delivery);
                    span.record("messaging.system", B::SYSTEM);
                    let outcome = workers.finish(&delivery, &crowding).instrument(span).await;
                    outcome.map_or(Ended::Unfinished, |_| Ended::Done)
                }
                Task::Resume if workers.resume(&aggregate).await => Ended::MoreToResume,
                Task::Resume => Ended::Done,
            };
            (aggregate, ended)
        };
        self.tasks.spawn(task.in_current_span());
    }

    fn resume(&mut self, aggregate: AggregateKey) {
        let ready = self.queues.resume(aggregate);
        self.start(ready);
    }

    fn finish_task(&mut self, aggregate: AggregateKey, ended: Ended) {
        let again = match ended {
            Ended::Unfinished => return,
            Ended::Done => None,
            Ended::MoreToResume => Some(aggregate.clone()),
        };
        let (receipt, next) = self.queues.finish(aggregate);
        if let Some(receipt) = receipt {
            self.subscriber.acknowledge(receipt);
        }
        if !self.workers.stopping.is_cancelled() {
            self.start(next);
            again.into_iter().for_each(|aggregate| self.resume(aggregate));
        }
    }

    /// With memory full, moves slow aggregates to the inbox, except after an outage, which makes
    /// every aggregate slow. If workers are idle, one that has a sixteenth of the memory moves. If
    /// all are busy, little is gained, so only one that has half of it does.
    fn relieve_crowding(&self) {
        if self.queues.is_full() && !self.workers.consumer.outages.any_within(3 * LONGEST_STALL) {
            let has_free_permits = self.workers.permits.available_permits() > 0;
            self.queues.signal_crowding(if has_free_permits { 16 } else { 2 });
        }
    }

    async fn stop(mut self) {
        self.workers.stopping.cancel();
        let grace = self.workers.consumer.settings.shutdown_timeout;
        let finishing = async {
            while let Some(joined) = self.tasks.join_next().await {
                if let Ok((aggregate, ended)) = joined {
                    self.finish_task(aggregate, ended);
                }
            }
        };
        if timeout(grace, finishing).await.is_err() {
            tracing::warn!(
                "cancelled handlers that were still running; their messages will come again"
            );
        }
        // Not awaited: a handler that blocks its thread would hold up the handover.
        self.tasks.abort_all();
        self.workers.consumer.meter.unacknowledged.set(0);
        self.subscriber.close().await;
    }
}

async fn receive<B: Subscriber>(
    subscriber: &mut B,
    not_before: Option<Instant>,
) -> Result<(B::Receipt, Incoming), BrokerError> {
    if let Some(time) = not_before {
        sleep_until(time).await;
    }
    subscriber.receive().await
}
