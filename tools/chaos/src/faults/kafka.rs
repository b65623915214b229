//! Kafka refuses batches, or its topic gains partitions.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use outbox_testkit::ProduceFault::{self, FailAfterStoring, Refuse};
use rdkafka::types::RDKafkaErrorCode as Code;
use tokio::time::sleep;

use crate::waiting::until;
use crate::world::World;

const NOT_LEADER: ProduceFault = Refuse(Code::NotLeaderForPartition as i16);

/// Errors that the client retries, that end its producer, and that reach the relay.
const FAILURES: [ProduceFault; 12] = [
    NOT_LEADER,
    Refuse(Code::NotEnoughReplicas as i16),
    Refuse(Code::UnknownTopicOrPartition as i16),
    Refuse(Code::KafkaStorageError as i16),
    Refuse(Code::UnknownProducerId as i16),
    Refuse(Code::OutOfOrderSequenceNumber as i16),
    Refuse(Code::MessageSizeTooLarge as i16),
    Refuse(Code::InvalidRecord as i16),
    Refuse(Code::TopicAuthorizationFailed as i16),
    FailAfterStoring(Code::NotLeaderForPartition as i16),
    FailAfterStoring(Code::RequestTimedOut as i16),
    FailAfterStoring(Code::NotEnoughReplicasAfterAppend as i16),
];

/// Long enough for a producer to send its next batch before one is answered.
const DELAY: Duration = Duration::from_millis(50);

/// So many events at once make a relay use a producer that lingers.
const HEAVY_LOAD: u32 = 3000;

/// Relays have two seconds to find added partitions.
const METADATA_AGE: Duration = Duration::from_secs(3);

impl World {
    /// Fails one batch in four.
    pub(super) async fn refuse_batches(&mut self, spell: Duration) -> Result<()> {
        let mut rng = self.rng.fork();
        let choose = move |_: &_| rng.choice(FAILURES).filter(|_| rng.u8(..4) == 0);
        self.broker.kafka_faults.on_produce(choose);
        self.write_through_refusals(spell).await
    }

    /// A server that does not know a producer stores its second batch though it refused the first.
    pub(super) async fn refuse_first_batches(&mut self, spell: Duration) -> Result<()> {
        let writers = self.writers.clone();
        let paused = writers.gate.write().await;
        self.drain().await?;
        // Only new relays are sure to have new producers.
        self.relays.kill_all().await?;
        self.broker.kafka_faults.on_produce(|batch| (batch.sequence == 0).then_some(NOT_LEADER));
        self.relays.add_all()?;
        // librdkafka sends no second batch while five or more records await their answer.
        self.next_refusal(writers.trickle()).await?;
        drop(paused);
        self.write_through_refusals(spell).await
    }

    /// Commits with `write`, and waits until a batch has failed.
    async fn next_refusal(&self, write: impl Future<Output = Result<()>>) -> Result<()> {
        let faults = &self.broker.kafka_faults;
        let before = faults.injected();
        write.await?;
        until("a batch is refused", async || Ok(faults.injected() > before)).await.map(drop)
    }

    async fn write_through_refusals(&mut self, spell: Duration) -> Result<()> {
        let (faults, mut rng) = (&self.broker.kafka_faults, self.rng.fork());
        let before = faults.injected();
        self.broker.slow_down(DELAY);
        self.next_refusal(self.writers.burst(&mut rng)).await?;
        sleep(spell).await;
        faults.clear();
        self.broker.slow_down(Duration::ZERO);
        self.note(format_args!("{} batches failed", faults.injected() - before));
        Ok(())
    }

    pub(super) async fn add_partitions(&mut self) -> Result<()> {
        // A relay changes producers with its load, and each has its own view of the topic.
        self.writers.backlog(HEAVY_LOAD, &mut self.rng).await?;
        // The checker allows a move only from this round on, so nothing earlier may be waiting.
        drop(self.pause_and_drain().await?);
        self.writers.burst(&mut self.rng).await?;
        self.broker.add_partitions(self.rng.i32(1..4)).await?;
        self.partitions_added.push(self.writers.round.load(Relaxed));
        for _ in 0..3 {
            self.writers.backlog(HEAVY_LOAD, &mut self.rng).await?;
            sleep(METADATA_AGE / 3).await;
        }
        until("the last partition is in use", async || self.broker.uses_last_partition()).await?;
        self.note(format_args!("the topic has {} partitions", self.broker.partitions));
        Ok(())
    }
}
