//! The id sequence is set back, and an operator does what the relays ask for.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::database::Engine;
use crate::waiting::until;
use crate::world::World;

/// What a relay logs when it stops for this reason.
const REFUSAL: &str = "was set back";

/// Scheduled events come due while their old ids are being given out again.
const SCHEDULED_FOR: Duration = Duration::from_secs(12);

impl World {
    pub(super) async fn set_sequence_back(&mut self, spell: Duration) -> Result<()> {
        // MySQL's counter stops at the highest pending id, so something else has to wait there.
        let cases = [(true, false), (false, true), (true, true), (false, false)];
        let (held, scheduled) = cases[self.rng.usize(..self.database.pick(4, 3))];
        let paused = self.rng.bool() || !(held || scheduled);
        let distance = if self.rng.bool() { i64::MAX } else { self.rng.i64(100..3000) };
        let reaction = Duration::from_millis(self.rng.u64(..4000));

        if held {
            self.block_accounts().await?;
        }
        if scheduled {
            self.writers.schedule(SCHEDULED_FOR).await?;
            self.until_count("outbox_scheduled", |rows| rows > 0).await?;
        }
        let refusals = self.relays.times_logged(REFUSAL)?;
        self.writers.retry_duplicates.store(true, Relaxed);
        self.lower_the_next_id(distance, paused).await?;

        let life_goes_on = async {
            sleep(spell).await;
            self.operator.run(&["resume"]).await?;
            sleep(spell).await;
            if held {
                self.unblock_accounts().await?;
            }
            sleep(spell).await;
            // Once nothing waits, no id matters any more.
            self.pause_and_drain().await.map(drop)
        };
        tokio::select! {
            ended = life_goes_on => ended?,
            failed = self.cure_when_asked(refusals, reaction) => failed?,
        }
        self.writers.retry_duplicates.store(false, Relaxed);
        Ok(())
    }

    async fn lower_the_next_id(&mut self, distance: i64, pause_relays: bool) -> Result<()> {
        let is_mysql = self.database.engine == Engine::MySql;
        if pause_relays && !is_mysql {
            self.operator.run(&["pause"]).await?;
            self.writers.burst(&mut self.rng).await?;
        }
        let _paused = self.writers.gate.write().await;
        if is_mysql {
            self.until_count("outbox", |rows| rows == 0).await?;
            if pause_relays {
                self.operator.run(&["pause"]).await?;
            }
        }
        self.note_undelivered().await?;
        let highest = self.database.number("SELECT max(id) FROM outbox_events").await?;
        let next = (highest - distance).max(1);
        self.note(format_args!("ids start again at {next}, after {highest}"));
        self.database.set_next_id(next).await
    }

    /// Runs doctor's cure whenever a relay has refused again. It returns only an error.
    async fn cure_when_asked(&self, mut refusals: usize, reaction: Duration) -> Result<()> {
        loop {
            sleep(Duration::from_millis(250)).await;
            let logged = self.relays.times_logged(REFUSAL)?;
            if std::mem::replace(&mut refusals, logged) == logged {
                continue;
            }
            sleep(reaction).await;
            if let Some(cure) = self.operator.fix_for("sequence").await? {
                self.database.execute(&cure).await?;
                self.note("relays refused, and the cure was run");
            }
        }
    }

    async fn until_count(&self, table: &str, suits: fn(i64) -> bool) -> Result<()> {
        let count = format!("SELECT count(*) FROM {table}");
        let moved = async || self.database.number(&count).await.map(suits);
        until(&format!("relays have caught up with {table}"), moved).await.map(drop)
    }
}
