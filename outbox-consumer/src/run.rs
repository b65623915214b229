//! The loop: receiving, starting each aggregate's next job, and acknowledging.

use std::pin::pin;
use std::sync::Arc;

use outbox_core::inbox::{AggregateKey, InboxStore};
use outbox_core::{BrokerError, Incoming, Subscriber};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::job::Crew;
use crate::lanes::{Job, LONGEST_STALL, Lanes, Turn};
use crate::outage::outage_delay;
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
        let (lanes, seats) = (Lanes::new(self.settings.max_bytes), self.settings.concurrency);
        let (seats, stopping) = (Semaphore::new(seats), CancellationToken::new());
        let crew = Arc::new(Crew { consumer: self, seats, stopping });
        let mut running = Running { crew: crew.clone(), subscriber, lanes, jobs: JoinSet::new() };
        let (found, due) = mpsc::channel(1);
        let result = tokio::select! {
            biased;
            _ = shutdown => Ok(()),
            never = crew.consumer.survey(found) => match never {},
            never = crew.consumer.clean_up() => match never {},
            error = running.work(due) => Err(error),
        };
        running.stop().await;
        result
    }
}

struct Running<S: InboxStore, B: Subscriber> {
    crew: Arc<Crew<S>>,
    subscriber: B,
    lanes: Lanes<B::Receipt>,
    jobs: JoinSet<(AggregateKey, Ended)>,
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
        let (mut failures, mut not_before) = (0_u32, None);
        loop {
            self.crew.consumer.meter.unacknowledged.set(self.lanes.messages as i64);
            tokio::select! {
                biased;
                Some(aggregates) = due.recv() => {
                    self.relieve_crowding();
                    aggregates.into_iter().for_each(|aggregate| self.resume(aggregate));
                }
                Some(joined) = self.jobs.join_next() => match joined {
                    Ok((aggregate, ended)) => self.settle(aggregate, ended),
                    Err(_) => return Error::Aborted,
                },
                received = receive(&mut self.subscriber, not_before), if !self.lanes.is_full() => {
                    match received {
                        Ok((receipt, message)) => {
                            (failures, not_before) = (0, None);
                            let turn = self.lanes.deliver(receipt, self.crew.consumer.examine(message));
                            self.start(turn);
                        }
                        Err(BrokerError::Unavailable(error)) => {
                            tracing::warn!(error, "cannot receive; trying again");
                            self.crew.consumer.meter.broker_failures.inc();
                            failures = failures.saturating_add(1);
                            not_before = Some(Instant::now() + outage_delay(failures));
                        }
                        Err(error) => return error.into(),
                    }
                }
            }
        }
    }

    fn start(&mut self, turn: Option<Turn>) {
        let Some(Turn { aggregate, job, crowding }) = turn else { return };
        let crew = self.crew.clone();
        let job = async move {
            let ended = match job {
                Job::Deliver(delivery) => {
                    let span = crew.consumer.span(&delivery);
                    span.record("messaging.system", B::SYSTEM);
                    let outcome = crew.finish(&delivery, &crowding).instrument(span).await;
                    outcome.map_or(Ended::Unfinished, |_| Ended::Done)
                }
                Job::Resume if crew.resume(&aggregate).await => Ended::MoreToResume,
                Job::Resume => Ended::Done,
            };
            (aggregate, ended)
        };
        self.jobs.spawn(job.in_current_span());
    }

    fn resume(&mut self, aggregate: AggregateKey) {
        let turn = self.lanes.resume(aggregate);
        self.start(turn);
    }

    fn settle(&mut self, aggregate: AggregateKey, ended: Ended) {
        let again = match ended {
            Ended::Unfinished => return,
            Ended::Done => None,
            Ended::MoreToResume => Some(aggregate.clone()),
        };
        let (receipt, next) = self.lanes.finish(aggregate);
        if let Some(receipt) = receipt {
            self.subscriber.acknowledge(receipt);
        }
        if !self.crew.stopping.is_cancelled() {
            self.start(next);
            again.into_iter().for_each(|aggregate| self.resume(aggregate));
        }
    }

    /// With memory full, moves slow aggregates to the inbox. Every aggregate is slow in an outage,
    /// and while all seats are busy only a dominant one keeps anybody waiting.
    fn relieve_crowding(&self) {
        if self.lanes.is_full() && !self.crew.consumer.outages.any_within(3 * LONGEST_STALL) {
            let has_idle_seats = self.crew.seats.available_permits() > 0;
            self.lanes.signal_crowders(if has_idle_seats { 16 } else { 2 });
        }
    }

    async fn stop(mut self) {
        self.crew.stopping.cancel();
        let grace = self.crew.consumer.settings.shutdown_timeout;
        let finishing = async {
            while let Some(joined) = self.jobs.join_next().await {
                if let Ok((aggregate, ended)) = joined {
                    self.settle(aggregate, ended);
                }
            }
        };
        if timeout(grace, finishing).await.is_err() {
            tracing::warn!(
                "cancelled handlers that were still running; their messages will come again"
            );
        }
        // Not awaited: a handler that blocks its thread would hold up the handover.
        self.jobs.abort_all();
        self.crew.consumer.meter.unacknowledged.set(0);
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
