//! Hands records for one topic to one producer, and answers for them once they are reported.

use std::sync::Arc;
use std::time::Duration;

use outbox_broker_common::lock;
use outbox_core::run::{Receipt, Run};
use outbox_core::{Outcome, Outgoing};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer;
use tokio::sync::oneshot;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep};

use super::context::{Client, Context};
use super::failure::{self, Failure};
use super::in_flight::{SILENCE, SendId};
use super::producer::{Role, is_large};
use super::report::code;
use super::runs::Proofs;
use crate::wire;

const FIRST_WAIT_FOR_ROOM: Duration = Duration::from_millis(2);
const LONGEST_WAIT_FOR_ROOM: Duration = Duration::from_millis(100);

/// A producer, and a topic that it has found.
pub(super) struct Route {
    client: Arc<Client>,
    topic: String,
    proofs: Proofs,
}

/// Who waits for a send's answer.
pub(super) enum Reply {
    Publish(oneshot::Sender<Result<(), Code>>),
    One(Receipt),
    Run(Receipt),
}

/// Whether the message can do without `publish`. A topic that has a route has a valid name.
pub(super) fn can_send(message: &Outgoing) -> bool {
    !is_large(message) && wire::check_headers(message).is_ok()
}

impl Route {
    pub(super) fn new(client: Arc<Client>, topic: &str) -> Self {
        Self { client, topic: topic.into(), proofs: Proofs::default() }
    }

    pub(super) fn context(&self) -> &Context {
        self.client.context()
    }

    /// Takes the message. If it cannot be queued, the receipt is dropped.
    pub(super) fn send_one(self: &Arc<Self>, message: &Outgoing, receipt: Receipt) -> usize {
        if let Err(error) = self.begin(message, 1, None, Reply::One(receipt)) {
            self.note_not_queued(error);
        }
        1
    }

    /// Takes as much of the run as can be queued, or only its first message if the partition has
    /// yet to prove that it checks this producer's sequence numbers.
    pub(super) fn send_run(self: &Arc<Self>, run: Run<'_>) -> usize {
        let [first, rest @ ..] = run.messages() else { return 0 };
        let context = self.context();
        let partition = context.shared.partitions.of_key(&self.topic, first.key());
        if !self.proofs.has(partition) {
            return self.send_one(first, run.receipt());
        }
        let _no_purge = lock(&context.queueing_run);
        if context.is_retired() {
            return 0;
        }
        let records = 1 + rest.len();
        let id = match self.begin(first, records, Some(partition), Reply::Run(run.receipt())) {
            Ok(id) => id,
            Err(error) => {
                self.note_not_queued(error);
                return 1;
            }
        };
        // It stops at the first that is not queued, since a later one would overtake it.
        let queued = rest.iter().take_while(|message| {
            can_send(message) && self.enqueue(message, Some(partition), id).is_ok()
        });
        let taken = 1 + queued.count();
        if taken < records {
            context.shared.in_flight.shorten(id, records - taken);
        }
        taken
    }

    pub(super) async fn publish(self: &Arc<Self>, message: &Outgoing) -> Result<(), Failure> {
        let mut queued = self.begin_publish(message);
        if matches!(queued, Err(Code::QueueFull)) {
            queued = Box::pin(self.begin_publish_when_room(message)).await;
        }
        let result = match queued {
            // Under tokio's budget, only 128 of thousands of ready publishes would finish in a pass.
            Ok(answer) => unconstrained(answer).await.unwrap_or(Err(Code::Unknown)),
            Err(Code::MessageSizeTooLarge) => return Err(failure::over_the_clients_limit()),
            Err(error) => {
                self.note_failure(error);
                Err(error)
            }
        };
        result.map_err(|error| match self.context().role {
            Role::Large => failure::classify_large(self.context(), message, error),
            _ => failure::classify(self.context(), &self.topic, error),
        })
    }

    fn begin_publish(self: &Arc<Self>, message: &Outgoing) -> Result<Answer, Code> {
        let (reply, answer) = oneshot::channel();
        self.begin(message, 1, None, Reply::Publish(reply)).map(|_| answer)
    }

    /// What fills the queue is either reported or given up, and the latter retires the producer.
    async fn begin_publish_when_room(self: &Arc<Self>, message: &Outgoing) -> Result<Answer, Code> {
        let started = Instant::now();
        let mut wait = FIRST_WAIT_FOR_ROOM;
        loop {
            sleep(wait).await;
            wait = (wait * 2).min(LONGEST_WAIT_FOR_ROOM);
            if self.context().is_retired() {
                return Err(Code::QueueFull);
            }
            let is_last_try = started.elapsed() > SILENCE && self.client.in_flight_count() == 0;
            match self.begin_publish(message) {
                Err(Code::QueueFull) if !is_last_try => {}
                other => return other,
            }
        }
    }

    /// Starts a send of this many records by queueing the first. If that fails, `reply` is dropped.
    fn begin(
        self: &Arc<Self>,
        first: &Outgoing,
        records: usize,
        partition: Option<i32>,
        reply: Reply,
    ) -> Result<SendId, Code> {
        let in_flight = &self.context().shared.in_flight;
        let large_bytes = if is_large(first) { first.body().len() } else { 0 };
        let id = in_flight.begin(Arc::clone(self), reply, records, large_bytes);
        self.enqueue(first, partition, id).map(|()| id).inspect_err(|_| in_flight.cancel(id))
    }

    fn enqueue(&self, message: &Outgoing, partition: Option<i32>, id: SendId) -> Result<(), Code> {
        let mut record = wire::encode(message, id);
        record.partition = partition;
        self.client.send(record).map_err(|(error, _)| code(&error))
    }

    /// Ends a send, given the partition that stored all of it or why some of it failed.
    pub(super) fn answer(&self, reply: Reply, result: Result<i32, Code>) {
        // Before the answer, after which the relay's next send must find the producer retired.
        if let Err(error) = result {
            self.note_failure(error);
        }
        let is_for_runs = self.context().role == Role::Runs;
        match (reply, result) {
            (Reply::Publish(reply), _) => drop(reply.send(result.map(drop))),
            (Reply::One(receipt), Ok(partition)) => {
                if is_for_runs {
                    self.proofs.add(partition);
                }
                receipt.answer(Outcome::Acked);
            }
            (Reply::Run(receipt), Ok(_)) => receipt.answer(Outcome::Acked),
            (Reply::One(receipt), Err(error)) if !is_for_runs => {
                // Any other failure needs a resend, which dropping the receipt leaves to `publish`.
                if let Failure::Other(outcome) =
                    failure::classify(self.context(), &self.topic, error)
                {
                    receipt.answer(outcome);
                }
            }
            // The cause may be any record on this producer, so none is blamed.
            (Reply::One(receipt) | Reply::Run(receipt), Err(_)) => drop(receipt),
        }
    }

    fn note_not_queued(&self, error: Code) {
        // These take no sequence number, so they leave the producer as it was.
        if !matches!(error, Code::QueueFull | Code::MessageSizeTooLarge) {
            self.note_failure(error);
        }
    }

    fn note_failure(&self, error: Code) {
        let context = self.context();
        if context.role == Role::Runs && !failure::is_collateral(error) {
            context.shared.pauses.pause(&self.topic, &error);
        }
        if context.role == Role::Runs || failure::spoils_producer(&self.topic, error) {
            context.retire();
        }
    }
}

type Answer = oneshot::Receiver<Result<(), Code>>;
