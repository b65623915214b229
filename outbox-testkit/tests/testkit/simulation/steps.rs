//! Fetches and writes, on their way to the store and back over a network that fails.

use std::time::{Duration, Instant};

use outbox_core::relay::Pipeline;
use outbox_core::store::{Fetch, StepError, Write};
use outbox_core::{Store, StoreError};

use super::relay::{Worker, at_once};
use super::watch::Watch;
use super::world::{Reached, World};

impl World {
    pub fn store_latency(&mut self) -> Duration {
        match self.mishap(self.plan.lost_steps / 4.0) {
            true => self.up_to(2 * self.config.lease),
            false => self.within(self.plan.store_latency.clone()) / 2,
        }
    }

    pub fn fetch(&mut self, worker: usize, fetch: Fetch) {
        if self.workers[worker].watch.fetching(&fetch) {
            self.reached.insert(Reached::FetchBesideWrite);
        }
        let apply = move |world: &mut Self| {
            let Worker { lease, watch, .. } = &mut world.workers[worker];
            let batch = at_once(world.store.fetch(lease, &fetch))?;
            watch.fetched(&batch, world.store.unsettled(), world.now);
            watch.check_memory(&world.plan);
            world.reached.extend(batch.paused.then_some(Reached::Pause));
            Ok(batch)
        };
        self.step(worker, apply, |pipeline, watch, result, now| {
            watch.heard_of_the_fetch();
            pipeline.handle_fetch(result, now);
        });
    }

    pub fn write(&mut self, worker: usize, write: Write) {
        let leaving = self.workers[worker].watch.writing(&write, &self.ledger, &self.plan);
        let spills = write.hold.iter().any(|hold| hold.setback.is_none());
        self.reached.extend(spills.then_some(Reached::Spill));
        let sent = write.clone();
        let apply = move |world: &mut Self| {
            let Worker { lease, watch, .. } = &mut world.workers[worker];
            let written = at_once(world.store.write(lease, &sent))?;
            watch.written(&leaving, world.store.unsettled(), world.now);
            Ok(written)
        };
        self.step(worker, apply, |pipeline, watch, result, now| {
            watch.heard_of_the_write();
            pipeline.handle_write(write, result, now);
        });
    }

    fn step<T: 'static>(
        &mut self,
        worker: usize,
        apply: impl FnOnce(&mut Self) -> Result<T, StepError> + 'static,
        hand_back: impl FnOnce(&mut Pipeline, &mut Watch, Result<T, StepError>, Instant) + 'static,
    ) {
        let answer = move |world: &mut Self, result| {
            let delay = world.store_latency();
            world.tell(worker, delay, |pipeline, watch, now| {
                hand_back(pipeline, watch, result, now)
            });
        };
        // A step waits for a table that is being rewritten, and gives up after three seconds.
        let blocked_for = self.rewriting_until.saturating_sub(self.now);
        let delay = self.store_latency() + blocked_for;
        let error = || Err(StoreError::Unavailable("no answer".into()).into());
        if blocked_for > Duration::from_secs(3) {
            return self.after(Duration::from_secs(3), move |world| answer(world, error()));
        }
        if !self.mishap(self.plan.lost_steps) {
            return self.after(delay, move |world| {
                let result = apply(world);
                world.reached.extend(result.is_err().then_some(Reached::FencedStep));
                answer(world, result);
            });
        }
        // The step fails, yet may take effect, even after the pipeline has heard that it failed.
        answer(self, error());
        if self.rng.bool() {
            self.after(delay, move |world| {
                let is_applied = apply(world).is_ok();
                world.reached.extend(is_applied.then_some(Reached::StepAppliedUnbeknown));
            });
        }
    }
}
