//! The loop, which feeds the dispatcher and carries out its commands.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use outbox_core::consumer::{Command, Dispatcher, MOST_MESSAGES, OUTAGE_BACKOFF, Report, Ticket};
use outbox_core::inbox::{AggregateKey, InboxStore};
use outbox_core::{BrokerError, Incoming, Subscriber};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use crate::delivery::Delivery;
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
        let health = self.health();
        tokio::select! {
            biased;
            never = health.beat() => match never {},
            ended = Arc::new(self).serve(subscriber, shutdown) => ended,
        }
    }

    async fn serve(
        self: Arc<Self>,
        subscriber: impl Subscriber,
        shutdown: impl Future<Output: Send> + Send,
    ) -> Result<(), Error> {
        let mut shutdown = pin!(shutdown);
        tokio::select! {
            biased;
            checked = self.wait_for_inbox() => checked?,
            _ = &mut shutdown => return Ok(()),
        }
        let mut running = Running {
            consumer: self.clone(),
            dispatcher: Dispatcher::new(self.settings.config, now(), fastrand::u64(..)),
            subscriber,
            tasks: JoinSet::new(),
            broker_failures: 0,
            receive_after: None,
        };
        let result = tokio::select! {
            biased;
            _ = shutdown => Ok(()),
            never = self.clean_up() => match never {},
            error = running.work() => Err(error),
        };
        running.stop().await;
        result
    }
}

/// By tokio's clock, which a test can pause.
fn now() -> std::time::Instant {
    Instant::now().into_std()
}

struct Running<S: InboxStore, B: Subscriber> {
    consumer: Arc<Consumer<S>>,
    dispatcher: Dispatcher<Arc<Delivery>, B::Receipt>,
    subscriber: B,
    tasks: JoinSet<Finished>,
    /// How often in a row receiving has failed, and when it is tried again.
    broker_failures: u32,
    receive_after: Option<Instant>,
}

enum Finished {
    Job(Ticket, Report),
    Survey(Vec<AggregateKey>),
}

type Receiving<B> = Result<(<B as Subscriber>::Receipt, Incoming), BrokerError>;

impl<S: InboxStore, B: Subscriber> Running<S, B> {
    async fn work(&mut self) -> Error {
        let mut timer = pin!(sleep_until(Instant::now()));
        loop {
            let wake = self.obey().continue_value().flatten();
            if let Some(time) = wake.filter(|time| *time != timer.deadline()) {
                timer.as_mut().reset(time);
            }
            let has_room = self.dispatcher.has_room();
            tokio::select! {
                biased;
                Some(joined) = self.tasks.join_next() => match joined {
                    Ok(finished) => self.take_result(finished),
                    Err(_) => return Error::Aborted,
                },
                received = receive(&mut self.subscriber, self.receive_after), if has_room => {
                    if let Err(error) = self.take_messages(received) {
                        return error.into();
                    }
                }
                () = &mut timer, if wake.is_some() => {}
            }
        }
    }

    /// Carries out commands until the dispatcher waits, perhaps until a time, or is finished.
    fn obey(&mut self) -> ControlFlow<(), Option<Instant>> {
        let now = now();
        loop {
            match self.dispatcher.poll(now) {
                Command::Start(ticket, job) => {
                    let consumer = self.consumer.clone();
                    self.spawn(async move {
                        Finished::Job(ticket, consumer.carry_out(job, B::SYSTEM).await)
                    });
                }
                Command::Conclude(outcome, receipt) => {
                    self.consumer.meter.finished(outcome);
                    receipt.into_iter().for_each(|receipt| self.subscriber.acknowledge(receipt));
                }
                Command::Survey(limit) => {
                    let consumer = self.consumer.clone();
                    self.spawn(async move { Finished::Survey(consumer.survey(limit).await) });
                }
                Command::Wait(time) => {
                    self.consumer.meter.unacknowledged.set(self.dispatcher.unacknowledged() as i64);
                    return ControlFlow::Continue(time.map(Instant::from_std));
                }
                Command::Finish => return ControlFlow::Break(()),
            }
        }
    }

    fn spawn(&mut self, task: impl Future<Output = Finished> + Send + 'static) {
        self.tasks.spawn(task.in_current_span());
    }

    fn take_result(&mut self, finished: Finished) {
        match finished {
            Finished::Job(ticket, report) => self.dispatcher.handle_report(now(), ticket, report),
            Finished::Survey(due) => {
                self.dispatcher.handle_survey(now(), due);
                let Consumer { health, meter, .. } = &*self.consumer;
                health.state().oldest_in_memory =
                    self.dispatcher.oldest_arrival().map(Instant::from_std);
                meter.oldest_waiting.set(health.oldest_waiting().as_secs_f64());
            }
        }
    }

    /// Takes `first`, and whatever else has arrived, so that a batch can have it all.
    fn take_messages(&mut self, first: Receiving<B>) -> Result<(), BrokerError> {
        self.take_message(first)?;
        // Ignored messages take no room, so they could go on for ever.
        for _ in 1..MOST_MESSAGES {
            if !self.dispatcher.has_room() || self.receive_after.is_some() {
                break;
            }
            let Some(next) = self.subscriber.receive().now_or_never() else { break };
            self.take_message(next)?;
        }
        Ok(())
    }

    fn take_message(&mut self, received: Receiving<B>) -> Result<(), BrokerError> {
        match received {
            Ok((receipt, message)) => {
                if self.receive_after.take().is_some() {
                    self.broker_failures = 0;
                    self.consumer.health.state().broker_failed = None;
                }
                self.dispatcher.handle_arrival(now(), self.consumer.arrival(message, receipt));
            }
            Err(BrokerError::Unavailable(error)) => {
                tracing::warn!(error, "cannot receive; trying again");
                self.consumer.meter.broker_failures.inc();
                self.consumer.health.state().broker_failed = Some(Instant::now());
                self.broker_failures = self.broker_failures.saturating_add(1);
                let wait = OUTAGE_BACKOFF.delay(self.broker_failures, fastrand::u64(..));
                self.receive_after = Some(Instant::now() + wait);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn stop(mut self) {
        self.dispatcher.stop();
        let grace = self.consumer.settings.shutdown_timeout;
        let finishing = async {
            while self.obey().is_continue()
                && let Some(joined) = self.tasks.join_next().await
            {
                joined.into_iter().for_each(|finished| self.take_result(finished));
            }
        };
        if timeout(grace, finishing).await.is_err() {
            tracing::warn!(
                "cancelled handlers that were still running; their messages will come again"
            );
        }
        // Not awaited: a handler that blocks its thread would hold up the handover.
        self.tasks.abort_all();
        self.consumer.meter.unacknowledged.set(0);
        self.consumer.meter.oldest_waiting.set(0.0);
        self.subscriber.close().await;
    }
}

async fn receive<B: Subscriber>(subscriber: &mut B, not_before: Option<Instant>) -> Receiving<B> {
    if let Some(time) = not_before {
        sleep_until(time).await;
    }
    subscriber.receive().await
}
