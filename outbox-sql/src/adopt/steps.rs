//! An adoption, one short transaction at a time.

use std::mem::take;
use std::time::{Duration, Instant};

use super::bridge::{Bridge, FORWARD, MARK, drop_ledger, trigger};
use super::columns::Column;
use super::patience::{begin, commit, read, run, transact};
use super::{Adoption, ExistingRows};
use crate::database::session::{Session, scalar};
use crate::driver::{DbError, DbErrorKind, Row};
use crate::migrate::check_schema;
use crate::{Dialect, Error, Job};

/// The most rows in one transaction, and so the most that are copied while writers wait.
const BATCH_ROWS: usize = 2000;
/// The most ids in memory.
const PASS_ROWS: usize = 200_000;
/// How often writers may add more than a batch during a pass, before it is plain that they win.
const MOST_PASSES: usize = 50;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Prepare,
    Copy,
    CutOver,
    Mark,
    Tidy,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    stage: Stage,
    /// The rows that this stage has listed and not yet dealt with.
    listed: Vec<String>,
    /// The stage that follows once they are.
    then: Stage,
    passes: usize,
    restarted: bool,
    copied: u64,
    pub writers_waited: Duration,
}

impl Progress {
    fn batch(&self) -> &[String] {
        &self.listed[..self.listed.len().min(BATCH_ROWS)]
    }

    fn list(&mut self, rows: Vec<String>, then: Stage) {
        (self.listed, self.then) = (rows, then);
        self.advance(0);
    }

    fn advance(&mut self, rows: usize) {
        self.listed.drain(..rows);
        if self.listed.is_empty() {
            self.stage = self.then;
        }
    }
}

impl Job for Adoption {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let mut patience = take(&mut self.patience);
        let rest = patience.attempt(self.work()).await;
        self.patience = patience;
        match rest {
            // Another run has finished, and has dropped the ledger.
            Err(Error::Database(cause))
                if cause.kind() == DbErrorKind::MissingTable && !self.progress.restarted =>
            {
                let copied = self.progress.copied;
                self.progress = Progress { restarted: true, copied, ..Progress::default() };
                Ok(Some(Duration::ZERO))
            }
            rest => rest,
        }
    }

    /// How many rows it has copied.
    fn done(&self) -> u64 {
        self.progress.copied
    }
}

impl Adoption {
    /// Does the next step, and tells whether there is another. One that fails can be done again.
    async fn work(&mut self) -> Result<bool, Error> {
        let (pool, bridge, batch) = (&*self.database.pool, &self.bridge, self.progress.batch());
        match (self.progress.stage, &bridge.columns.published_at) {
            (Stage::Prepare, _) => {
                check_schema(&self.database).await?;
                self.check_owner().await?;
                let mut session = self.begin_turn().await?;
                self.check_other_adoptions(&mut session).await?;
                run(&mut session, &bridge.prepare()).await?;
                commit(session).await?;
                // Asked second, because another adoption drops its ledger once its bridge stands.
                self.check_other_bridges().await?;
                let skip = self.existing == ExistingRows::Skip;
                self.progress.stage = if skip { Stage::CutOver } else { Stage::Copy };
            }
            (Stage::Copy, _) if batch.is_empty() => self.list_to_copy().await?,
            (Stage::Copy, _) => {
                let mut session = self.begin_turn().await?;
                let (rows, copied) = (batch.len(), self.copy(&mut session, batch).await?);
                commit(session).await?;
                self.progress.copied += copied;
                self.progress.advance(rows);
            }
            (Stage::CutOver, _) => self.progress.stage = self.cut_over().await?,
            // Should the old relay ever run again, it must not send the copied rows once more.
            (Stage::Mark, Some(_)) if batch.is_empty() => {
                let ids = self.ids(read(pool, bridge.to_mark(PASS_ROWS)).await?)?;
                let then = if ids.len() < PASS_ROWS { Stage::Tidy } else { Stage::Mark };
                self.progress.list(ids, then);
            }
            (Stage::Mark, Some(column)) => {
                self.mark(column, batch).await?;
                self.progress.advance(batch.len());
            }
            (Stage::Mark, None) | (Stage::Tidy, _) => {
                transact(pool, &drop_ledger(&bridge.old, bridge.dialect)).await?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn list_to_copy(&mut self) -> Result<(), Error> {
        let ids = self.ids(read(&*self.database.pool, self.bridge.to_copy(PASS_ROWS)).await?)?;
        self.progress.passes += usize::from(ids.len() < PASS_ROWS);
        if self.progress.passes > MOST_PASSES {
            return Err(Error::Schema(format!(
                "rows reach {} faster than they can be copied; run this again at a quieter time, \
                 and it goes on from here",
                self.bridge.old
            )));
        }
        let then = if ids.len() <= BATCH_ROWS { Stage::CutOver } else { Stage::Copy };
        self.progress.list(ids, then);
        Ok(())
    }

    pub(super) fn ids(&self, rows: Vec<Row>) -> Result<Vec<String>, Error> {
        let Bridge { old, columns, .. } = &self.bridge;
        let doubt = rows.iter().find_map(|row| self.bridge.explain_doubt(row.int(1)?));
        if let Some(refusal) = doubt.filter(|_| self.existing == ExistingRows::Copy) {
            return Err(refusal);
        }
        rows.iter().map(|row| row.text(0)).collect::<Option<_>>().ok_or_else(|| {
            let id = &columns.id.name;
            Error::Schema(format!("the column {id:?} of {old} is null in some rows; give them ids"))
        })
    }

    /// Only the owner can make a trigger fire in every session. Better to say so before copying.
    async fn check_owner(&self) -> Result<(), Error> {
        let Bridge { old, dialect, .. } = &self.bridge;
        if self.bridged || *dialect != Dialect::Postgres {
            return Ok(());
        }
        let owner = format!(
            "SELECT relowner::regrole::text FROM pg_class \
             WHERE oid = '{}'::regclass AND NOT pg_has_role(relowner, 'USAGE')",
            self.bridge.table("")
        );
        match self.database.row(owner).await?.text(0) {
            Some(owner) => Err(Error::Schema(format!(
                "only the owner of {old} can bridge it; connect as {owner}, or pass --print and \
                 have that role run the script"
            ))),
            None => Ok(()),
        }
    }

    /// Two runs at once would each find the same rows missing from the ledger.
    async fn begin_turn(&self) -> Result<Session, Error> {
        let mut session = begin(&*self.database.pool).await?;
        let row = format!("SELECT 1 FROM {} FOR UPDATE", self.database.tables.settings);
        // `LOCK TABLES` would release a row lock. This one lasts until the connection is closed.
        let named = "SELECT GET_LOCK('outbox adoption', 1)";
        let turn = self.bridge.dialect.pick(row.as_str(), named, "SELECT 1");
        match scalar(&session.query(turn.into(), vec![]).await?) {
            Some(1) => Ok(session),
            _ => Err(DbError::new(DbErrorKind::Unavailable, "another adoption is at work").into()),
        }
    }

    async fn copy(&self, session: &mut Session, ids: &[String]) -> Result<u64, Error> {
        if ids.is_empty() {
            return Ok(0);
        }
        let [copy, note] = self.bridge.copy(&self.bridge.among(ids));
        let copied = session.execute(copy, vec![]).await?;
        let noted = session.execute(note, vec![]).await?;
        // Fewer are noted if the old relay publishes some in between, which does no harm.
        self.check_copied(copied, noted).map(|()| copied)
    }

    /// A row that passed for copied would be marked as published, and never sent.
    fn check_copied(&self, copied: u64, due: u64) -> Result<(), Error> {
        let Bridge { old, outbox, columns, .. } = &self.bridge;
        if copied >= due {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "only {copied} of {due} rows of {old} reached the outbox, so that batch was undone; \
             look for a trigger or rule on {outbox}, or values of {:?} that are not valid text, and \
             run this again",
            columns.id.name
        )))
    }

    async fn mark(&self, published_at: &Column, ids: &[String]) -> Result<(), Error> {
        let (pool, bridge) = (&*self.database.pool, &self.bridge);
        transact(pool, &[bridge.set_published(published_at, &bridge.among(ids))]).await?;
        if read(pool, bridge.unmarked(ids)).await?.is_empty() {
            return Ok(());
        }
        Err(Error::Schema(format!(
            "{} is bridged, but setting {:?} in its copied rows has no effect, so the old relay \
             would send them again; drop the trigger or rule that prevents it, and run this again",
            bridge.old, published_at.name
        )))
    }

    /// Copies the last rows and creates the triggers, unless more than a batch is left.
    ///
    /// MySQL commits before each trigger, so the order matters there. After a crash before the
    /// first, the next run copies on. After one before the second, rows are forwarded but not
    /// marked, so none is lost. The other way round, they would be.
    async fn cut_over(&mut self) -> Result<Stage, Error> {
        let bridge @ Bridge { old, dialect, .. } = &self.bridge;
        self.check_other_bridges().await?;
        let mut session = self.begin_turn().await?;
        if !session.query(trigger(old, *dialect, FORWARD), vec![]).await?.is_empty() {
            if session.query(trigger(old, *dialect, MARK), vec![]).await?.is_empty() {
                run(&mut session, &bridge.mark()).await?;
            }
            return commit(session).await.map(|()| Stage::Mark);
        }
        let asked = Instant::now();
        run(&mut session, &bridge.lock()).await?;
        let mut last = Vec::new();
        if self.existing != ExistingRows::Skip {
            last = self.ids(session.query(bridge.to_copy(BATCH_ROWS + 1), vec![]).await?)?;
        }
        if last.len() > BATCH_ROWS {
            return commit(session).await.map(|()| Stage::Copy);
        }
        let copied = self.copy(&mut session, &last).await?;
        self.check_copied(copied, last.len() as u64)?;
        run(&mut session, &[bridge.forward(), bridge.mark()].concat()).await?;
        commit(session).await?;
        self.progress.copied += copied;
        self.progress.writers_waited = asked.elapsed();
        Ok(Stage::Mark)
    }
}
