//! Gets events held on any broker, behind heads that cannot be sent.

use std::ops::Range;

use anyhow::Result;
use outbox_core::Event;

use crate::consumer::Charged;
use crate::waiting::until;
use crate::world::World;

/// The type of the only events that may be dead or discarded.
pub const BLOCKER: &str = "account.blocker";

const BLOCKED: Range<i64> = 100..200;

impl World {
    /// Returns once these accounts have a dead head, and events wait behind some.
    pub(super) async fn block_accounts(&mut self) -> Result<()> {
        // Headers must be an object.
        let row = |account| format!("('{}', '{account}', '{BLOCKER}', '7')", Charged::AGGREGATE);
        let insert = format!(
            "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, headers) VALUES {}",
            BLOCKED.map(row).collect::<Vec<_>>().join(",")
        );
        self.database.execute(&insert).await?;
        self.writers.burst(&mut self.rng).await?;
        let count = async |state| {
            let query = format!("SELECT count(*) FROM outbox_held WHERE state = '{state}'");
            self.database.number(&query).await
        };
        let held = async || {
            Ok(count("dead").await? >= BLOCKED.end - BLOCKED.start && count("waiting").await? > 0)
        };
        until("events wait behind dead heads", held).await.map(drop)
    }

    pub(super) async fn unblock_accounts(&self) -> Result<()> {
        let discard = ["held", "discard", "--event-type", BLOCKER, "--reason", "chaos", "--yes"];
        self.operator.run(&discard).await
    }

    pub(super) async fn note_undelivered(&self) -> Result<()> {
        let count =
            async |table| self.database.number(&format!("SELECT count(*) FROM {table}")).await;
        let pending = count("outbox").await?;
        let held = count("outbox_held").await?;
        let scheduled = count("outbox_scheduled").await?;
        self.note(format_args!("{pending} events are pending, {held} held, {scheduled} scheduled"));
        Ok(())
    }
}
