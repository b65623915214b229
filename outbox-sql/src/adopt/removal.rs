//! Taking a bridge away.

use std::time::{Duration, Instant};

use super::catalogue::Catalogue;
use super::statements::Statements;
use super::transaction::{LockRetry, run_alone};
use crate::database::Database;
use crate::{Error, Job};

/// A [`Job`] that takes a bridge away. What it has forwarded stays in the outbox.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "nothing is removed until this is run"]
pub struct BridgeRemoval {
    /// Whether there is a bridge.
    pub bridged: bool,
    database: Database,
    statements: Statements,
    retry: LockRetry,
}

impl BridgeRemoval {
    pub(super) async fn plan(database: &Database, table: &str) -> Result<Self, Error> {
        let catalogue = Catalogue::find(database, table).await?;
        Ok(Self {
            bridged: catalogue.forward_trigger().await?.is_some(),
            database: database.clone(),
            statements: catalogue.statements(),
            retry: LockRetry::default(),
        })
    }
}

impl Job for BridgeRemoval {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let started = Instant::now();
        let removed = run_alone(&*self.database.pool, &self.statements, "remove_bridge").await;
        let has_more = removed.map(|()| false);
        self.retry.rest_after(started, has_more)
    }

    fn done(&self) -> u64 {
        0
    }
}
