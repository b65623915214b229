//! Tables are rewritten or locked under the relays and consumers.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::database::RELAY_ROLE;
use crate::waiting::until;
use crate::world::{LANES, World};

const TABLES: [&str; 10] = [
    "outbox",
    "outbox_held",
    "outbox_history",
    "outbox_scheduled",
    "outbox_lanes",
    "outbox_settings",
    "inbox",
    "inbox_holds",
    "inbox_parked",
    "inbox_versions",
];

/// More than the windows of both lanes hold, so that some rows are still to be fetched.
const BACKLOG: u32 = 24_000;

/// Two relays, each with the pool that `docs/relay.md` promises.
const MOST_SESSIONS: usize = 2 * 16;

/// Enough for their steps to want every connection of both pools.
const MANY_LANES: i64 = 64;

impl World {
    /// Rewrites each table, while events are pending and held.
    pub(super) async fn rewrite_tables(&mut self) -> Result<()> {
        self.block_accounts().await?;
        self.operator.run(&["pause"]).await?;
        self.writers.backlog(BACKLOG, &mut self.rng).await?;
        // It makes the backlog last.
        self.broker.slow_down(Duration::from_millis(300));
        self.operator.run(&["resume"]).await?;
        sleep(Duration::from_millis(self.rng.u64(1500..3000))).await;

        let mut tables = TABLES;
        self.rng.shuffle(&mut tables);
        // First while its backlog is longest, and again, as a relay with a full window seldom reads.
        let tables = ["outbox"; 3].into_iter().chain(tables);
        self.note_undelivered().await?;
        for statement in tables.flat_map(|table| self.database.rewrites(table)) {
            // It can lose a deadlock, and an operator would run it again.
            let rewritten = async || self.database.execute(&statement).await.map(|()| true);
            until(&format!("`{statement}` succeeds"), rewritten).await?;
        }
        self.broker.slow_down(Duration::ZERO);
        self.unblock_accounts().await
    }

    /// Fails if relays abandon sessions that go on waiting for the lock.
    pub(super) async fn lock_history(&mut self, spell: Duration) -> Result<()> {
        self.operator.set_lanes(MANY_LANES).await?;
        let owned = "SELECT count(owner) FROM outbox_lanes";
        let all_owned = async || Ok(self.database.number(owned).await? == MANY_LANES);
        until("every lane has a relay", all_owned).await?;

        // Beyond two leases, so that relays give up on their steps more than once.
        let spell = spell + Duration::from_secs(12);
        let mut locked = pin!(self.database.lock("outbox_history", spell));
        let mut most = 0;
        let mut previous = HashSet::new();
        loop {
            tokio::select! {
                unlocked = &mut locked => break unlocked?,
                () = sleep(Duration::from_millis(500)) => {}
            }
            // A closed session takes a moment to end, so only those seen twice count.
            let sessions = self.database.sessions(RELAY_ROLE).await?;
            most = most.max(sessions.intersection(&previous).count());
            previous = sessions;
        }
        self.note(format_args!("in {spell:.1?}, relays had at most {most} sessions"));
        ensure!(most <= MOST_SESSIONS, "relays had {most} sessions, with pools of {MOST_SESSIONS}");
        self.operator.set_lanes(LANES).await
    }
}
