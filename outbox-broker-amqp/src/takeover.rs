//! Becoming a queue's only consumer.
//!
//! Quorum queues ignore a consumer's `exclusive` flag, so subscribers compete for a lock: an empty
//! exclusive queue, which goes when its owner's connection does.

use std::time::Duration;

use outbox_core::BrokerError;
use tokio::time::{Instant, sleep};

use crate::connection::{Connection, RESOURCE_LOCKED};
use crate::settings::name;
use crate::topology::{self, Answer, Counts};

const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
const OWNER_INTERVAL: Duration = Duration::from_millis(100);
/// A live owner of the lock would have started on waiting messages long before this.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);
/// Longer than a quorum queue takes to elect a leader.
const EMPTY_BELIEVED_AFTER: Duration = Duration::from_secs(3);
const STALL_REPORTED_AFTER: Duration = Duration::from_secs(60);

/// Returns once this connection owns a lock and `queue` has no consumer.
pub(crate) async fn wait_for_turn(connection: &Connection, queue: &str) -> Answer<()> {
    let queue_name = name("the queue's name", queue)?;
    let mut lock = Lock::default();
    let mut standby = StandbyLog::default();
    let mut vacant = Streak::default();
    loop {
        let counts = match topology::count(connection, &queue_name).await? {
            Ok(counts) => counts,
            Err(refusal) => return Ok(Err(refusal)),
        };
        standby.observe(queue, counts);
        if !lock.owned {
            if let Err(refusal) = lock.compete(connection, queue, counts).await? {
                return Ok(Err(refusal));
            }
            if !lock.owned {
                sleep(STANDBY_INTERVAL).await;
            }
            continue;
        }
        // The server can free a dead owner's lock before it has requeued that owner's messages. It
        // removes the consumer when it requeues them, so wait until there is no consumer.
        let is_vacant = counts.consumers == 0;
        if is_unattended(counts) || vacant.observe(is_vacant) >= EMPTY_BELIEVED_AFTER {
            return Ok(Ok(()));
        }
        sleep(if is_vacant { OWNER_INTERVAL } else { STANDBY_INTERVAL }).await;
    }
}

/// Whether the queue surely has no consumer. A quorum queue that is slow or has no leader reports
/// no consumers too, but then also no messages.
fn is_unattended(counts: Counts) -> bool {
    counts.consumers == 0 && counts.ready > 0
}

/// `QUEUE.lock`, or else `QUEUE.lock.2` and so on. From RabbitMQ 4.2 an exclusive queue stays for
/// as long as its node is down, and nobody can delete it.
#[derive(Default)]
struct Lock {
    owned: bool,
    /// How many locks were passed over since the queue last had a consumer.
    abandoned: u32,
    unattended: Streak,
}

impl Lock {
    async fn compete(
        &mut self,
        connection: &Connection,
        queue: &str,
        counts: Counts,
    ) -> Answer<()> {
        if self.unattended.observe(is_unattended(counts)) >= ABANDONED_AFTER {
            *self = Self { abandoned: self.abandoned + 1, ..Self::default() };
        }
        // Do not try for the lock while there is a consumer: the server logs each failed attempt.
        if counts.consumers > 0 {
            self.abandoned = 0;
            return Ok(Ok(()));
        }
        let lock = match self.abandoned {
            0 => format!("{queue}.lock"),
            abandoned => format!("{queue}.lock.{}", abandoned + 1),
        };
        match topology::lock(connection, &name("the queue's name with \".lock\"", &lock)?).await? {
            Ok(()) => self.owned = true,
            Err(refusal) if refusal.code == RESOURCE_LOCKED => {}
            // Waiting helps here: the first lock is freed when its node returns.
            Err(refusal) if self.abandoned > 0 => {
                return Err(BrokerError::Unavailable(format!(
                    "cannot take over the queue {queue:?} from a consumer whose node is down: \
                     {refusal}; let the user configure {lock:?}"
                )));
            }
            Err(refusal) => return Ok(Err(refusal)),
        }
        Ok(Ok(()))
    }
}

/// Says why this subscriber receives nothing.
#[derive(Default)]
struct StandbyLog {
    announced: bool,
    last_ready: u32,
    stalled: Streak,
}

impl StandbyLog {
    fn observe(&mut self, queue: &str, Counts { ready, consumers }: Counts) {
        if consumers > 0 && !self.announced {
            self.announced = true;
            tracing::info!(queue, "standing by: the queue has another consumer");
        }
        let is_stalled = consumers > 0 && ready > 0 && ready >= self.last_ready;
        self.last_ready = ready;
        if self.stalled.observe(is_stalled) >= STALL_REPORTED_AFTER {
            self.stalled = Streak::default();
            tracing::warn!(
                queue,
                ready,
                "standing by for a consumer that does not drain the queue; if its node is down, a \
                 quorum queue without x-single-active-consumer keeps it until that node is started \
                 again or removed with `rabbitmqctl forget_cluster_node`"
            );
        }
    }
}

/// For how long a condition has been true at every check.
#[derive(Default)]
struct Streak(Option<Instant>);

impl Streak {
    fn observe(&mut self, is_true: bool) -> Duration {
        self.0 = is_true.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.map_or(Duration::ZERO, |since| since.elapsed())
    }
}
