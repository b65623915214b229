//! The rig's relay: one command at a time, with a clock that jumps over every wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use outbox_core::relay::{Command, Notice, Pipeline};
use outbox_core::store::{Acquired, Fetch, FetchKind, RowId, Until, Write};
use outbox_core::{Broker, Outcome, Store};

use super::{Crash, RELAY, Rig, RigError};

/// An event that gets no verdict is never dead, so a fault that stays would keep a drain going.
const MOST_RETRIES: u32 = 100;

#[derive(Default)]
struct Run {
    crash: Option<Crash>,
    crashed: bool,
    published: usize,
    retries: HashMap<RowId, u32>,
}

impl<S: Store> Rig<S> {
    /// Runs a fresh relay until nothing more can be published, and counts what the broker
    /// acknowledged. Retries do not wait.
    ///
    /// It leaves what a real relay would: events for the future, dead ones, and those whose broker
    /// or destination is down.
    pub async fn drain(&mut self) -> Result<usize, RigError> {
        Ok(self.relay(None).await?.published)
    }

    /// Runs a fresh relay, and kills it the first time it reaches `point`. It is an error if it
    /// never does. The next relay takes over at once.
    pub async fn relay_until_crash(&mut self, point: Crash) -> Result<(), RigError> {
        let why = match point {
            Crash::BeforePublish => "there was no event to publish",
            Crash::AfterPublishBeforeSettle => "the broker acknowledged no event",
            Crash::BeforeCommit | Crash::AfterCommitBeforeAck => {
                return Err(RigError::never_fired(point, "it is for `deliver_until_crash`"));
            }
        };
        let crashed = self.relay(Some(point)).await?.crashed;
        if crashed { Ok(()) } else { Err(RigError::never_fired(point, why)) }
    }

    async fn relay(&mut self, crash: Option<Crash>) -> Result<Run, RigError> {
        let mut run = Run { crash, ..Run::default() };
        self.work_on(self.lease_lanes().await?, &mut run).await?;
        // After a crash, this stands in for the lease running out.
        self.store.leave(RELAY).await?;
        Ok(run)
    }

    async fn work_on(&mut self, owned: Acquired<S::Lease>, run: &mut Run) -> Result<(), RigError> {
        let Acquired { lease, source, awaited, .. } = owned;
        let mut now = Instant::now();
        let mut pipeline = Pipeline::new(self.config.clone(), source, awaited, 0, now);
        let mut has_woken_all = true;
        loop {
            match pipeline.poll(now) {
                command if run.crashes_before(&command) => return Ok(()),
                Command::Fetch(fetch) => {
                    let fetch = Fetch { kind: FetchKind::Thorough, ..fetch };
                    let batch = self.store.fetch(&lease, &fetch).await?;
                    let is_idle = fetch.in_memory.is_empty() && has_woken_all;
                    if is_idle && batch.rows.is_empty() && !batch.more {
                        pipeline.stop(now);
                    }
                    has_woken_all = true;
                    pipeline.handle_fetch(Ok(batch), now);
                }
                Command::Write(mut write) => {
                    let skipped = run.skip_delays(&mut write)?;
                    let written = self.store.write(&lease, &write).await?;
                    has_woken_all &= write.wake.is_empty();
                    pipeline.handle_write(write, Ok(written), now);
                    now += skipped;
                }
                Command::Offer(ticket, run) => pipeline.handle_offer(ticket, run.len(), 0),
                Command::Publish(ticket, message) => {
                    let outcome = self.broker.publish(&message).await;
                    run.published += usize::from(outcome == Outcome::Acked);
                    pipeline.handle_outcome(ticket, Some(outcome), now);
                }
                Command::Probe => pipeline.handle_probe(self.broker.probe().await.is_ok(), now),
                Command::Report(Notice::Stuck(stuck))
                    if matches!(stuck.setback.until, Until::OperatorActs | Until::Skipped) =>
                {
                    self.dead.push(*stuck);
                }
                Command::Report(_) => {}
                Command::Wait(until) => now = until.unwrap_or(now),
                Command::Finish => return Ok(()),
            }
        }
    }
}

impl Run {
    fn crashes_before(&mut self, command: &Command) -> bool {
        self.crashed = match (self.crash, command) {
            (Some(Crash::BeforePublish), Command::Publish(..)) => true,
            (Some(Crash::AfterPublishBeforeSettle), Command::Write(write)) => {
                !write.settle.is_empty()
            }
            _ => false,
        };
        self.crashed
    }

    /// Makes the write's retries due at once, because the database's clock cannot be moved. Returns
    /// the longest wait that it took away.
    fn skip_delays(&mut self, write: &mut Write) -> Result<Duration, RigError> {
        let mut longest = Duration::ZERO;
        for hold in &mut write.hold {
            let (Some(setback), Some(head)) = (&mut hold.setback, hold.rows.first()) else {
                continue;
            };
            let Until::After(delay) = &mut setback.until else { continue };
            longest = longest.max(std::mem::take(delay));
            let retries = self.retries.entry(*head).or_default();
            *retries += 1;
            if *retries > MOST_RETRIES {
                return Err(RigError(format!(
                    "an event still fails after {MOST_RETRIES} retries ({}); lift the broker's fault",
                    setback.error
                )));
            }
        }
        // A policy's delay can be longer than an `Instant` can hold.
        Ok(longest.min(Duration::from_secs(3600)))
    }
}
