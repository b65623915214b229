//! An adoption, one short transaction at a time.

use std::time::{Duration, Instant};

use super::bridge::Bridge;
use super::catalogue::{Catalogue, Trigger};
use super::copy::{Copier, Survey};
use super::mapping::Mapping;
use super::numbering::NumberChecks;
use super::request::ExistingRows;
use super::script::adoption_script;
use super::transaction::{LockRetry, Transaction, lock_wait, run_alone};
use crate::database::Database;
use crate::driver::DbErrorKind;
use crate::migrate::check_schema;
use crate::{Error, Job};

/// The most rows in one transaction, and so the most that are copied while writers wait.
const BATCH_ROWS: usize = 2000;
/// The most ids that are listed at once, and so the most in memory.
const LIST_ROWS: usize = 200_000;
/// How often the copy may catch up and find more than a batch of new rows, before it gives up.
const MOST_CATCH_UPS: usize = 50;

/// A [`Job`] that copies a table's unpublished rows and builds a bridge from it. After an error or
/// a crash, plan and run it again: nothing is copied twice.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "nothing is adopted until this is run"]
pub struct Adoption {
    /// Whether the bridge is there already.
    pub bridged: bool,
    /// Whether that bridge was built with other options, or by another version. It stays as it is.
    pub bridge_differs: bool,
    /// How many rows there are to copy, counting those that an interrupted run has copied.
    pub unpublished: u64,
    /// Whether a column tells which rows are published. If not, all count as unpublished.
    pub tells_published: bool,
    /// The columns whose values are not carried over.
    pub unused_columns: Vec<String>,
    /// The longest that writers queue behind an attempt to lock the table.
    pub lock_wait: Duration,
    /// How long reading the unpublished rows took. Writers wait for one more such reading.
    pub scan: Duration,
    database: Database,
    mapping: Mapping,
    existing: ExistingRows,
    progress: Progress,
    retry: LockRetry,
}

/// What the next step does. They come in this order, and listing recurs until few rows are left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Prepare,
    ListToCopy,
    Copy,
    CutOver,
    ListToMark,
    Mark,
    DropLedger,
}

#[derive(Debug, Default)]
struct Progress {
    stage: Stage,
    /// The rows that are still to be copied or marked, of those last listed.
    listed: Vec<String>,
    /// The stage that follows once none is left.
    after_listed: Stage,
    catch_ups: usize,
    has_restarted: bool,
    copied: u64,
    writers_waited: Duration,
}

impl Progress {
    fn work_through(&mut self, rows: Vec<String>, stage: Stage, after_listed: Stage) {
        self.stage = if rows.is_empty() { after_listed } else { stage };
        self.listed = rows;
        self.after_listed = after_listed;
    }

    fn batch(&self) -> &[String] {
        &self.listed[..self.listed.len().min(BATCH_ROWS)]
    }

    fn finish_batch(&mut self) {
        self.listed.drain(..self.batch().len());
        if self.listed.is_empty() {
            self.stage = self.after_listed;
        }
    }
}

impl Adoption {
    /// `bridge` is the forward trigger that the table has already.
    pub(super) fn new(
        database: &Database,
        mapping: Mapping,
        existing: ExistingRows,
        survey: &Survey,
        bridge: Option<Trigger>,
    ) -> Self {
        Self {
            bridged: bridge.is_some(),
            bridge_differs: bridge
                .is_some_and(|it| !it.body.contains(&Bridge(&mapping).forward_body())),
            unpublished: survey.unpublished,
            tells_published: mapping.columns.published_at.is_some(),
            unused_columns: mapping.columns.unused.clone(),
            lock_wait: lock_wait(mapping.dialect),
            scan: survey.took,
            database: database.clone(),
            mapping,
            existing,
            progress: Progress::default(),
            retry: LockRetry::default(),
        }
    }

    /// How long it kept writers out, from asking for the lock that it got to releasing it.
    pub fn writers_waited(&self) -> Duration {
        self.progress.writers_waited
    }

    /// The column that puts the existing rows in order. Without one, Postgres goes by transaction.
    pub fn order_column(&self) -> Option<&str> {
        self.mapping.columns.order.as_ref().map(|column| column.name.as_str())
    }

    /// The columns whose times have no zone. Copied or forwarded, they are in [`Self::time_zone`].
    pub fn columns_without_zone(&self) -> Vec<&str> {
        let columns = self.mapping.columns.without_zone(self.mapping.dialect);
        columns.map(|column| column.name.as_str()).collect()
    }

    /// The zone of the times that have none.
    pub fn time_zone(&self) -> &str {
        self.mapping.zone.name()
    }

    /// Whether the database may hand out an id again. Such an id gets a random suffix.
    pub fn reuses_ids(&self) -> bool {
        self.mapping.columns.reuses_ids
    }

    /// The same work as a script, for teams that run their own migrations. It keeps writers out while
    /// it copies every unpublished row, and tries only once.
    pub fn sql(&self) -> String {
        adoption_script(&self.mapping, &self.copier().statements, self.existing)
    }
}

impl Job for Adoption {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let started = Instant::now();
        let has_more = self.run_stage().await;
        match self.retry.rest_after(started, has_more) {
            // Another run has finished, and has dropped the ledger.
            Err(Error::Database(cause))
                if cause.kind() == DbErrorKind::MissingTable && !self.progress.has_restarted =>
            {
                let copied = self.progress.copied;
                self.progress = Progress { has_restarted: true, copied, ..Progress::default() };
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
    async fn run_stage(&mut self) -> Result<bool, Error> {
        match self.progress.stage {
            Stage::Prepare => self.prepare().await?,
            Stage::ListToCopy => self.list_to_copy().await?,
            Stage::Copy => self.copy_batch().await?,
            Stage::CutOver => self.progress.stage = self.cut_over().await?,
            Stage::ListToMark => self.list_to_mark().await?,
            Stage::Mark => {
                self.copier().mark(self.progress.batch()).await?;
                self.progress.finish_batch();
            }
            Stage::DropLedger => {
                run_alone(&*self.database.pool, &self.mapping.for_table(), "drop_ledger").await?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn prepare(&mut self) -> Result<(), Error> {
        check_schema(&self.database).await?;
        if !self.bridged {
            Catalogue::of(&self.database, &self.mapping.old).check_owner().await?;
        }
        let statements = self.mapping.for_table();
        let mut transaction =
            Transaction::begin_exclusive(&*self.database.pool, &statements).await?;
        if let Some(numbers) = self.number_checks() {
            numbers.check_other_adoptions(&mut transaction).await?;
        }
        transaction.run(Bridge(&self.mapping).prepare()).await?;
        transaction.commit().await?;
        // Asked second, because another adoption drops its ledger once its bridge stands.
        if let Some(numbers) = self.number_checks() {
            numbers.check_other_bridges().await?;
        }
        let skips_rows = self.existing == ExistingRows::Skip;
        self.progress.stage = if skips_rows { Stage::CutOver } else { Stage::ListToCopy };
        Ok(())
    }

    async fn list_to_copy(&mut self) -> Result<(), Error> {
        let ids = self.copier().list_to_copy(LIST_ROWS).await?;
        let is_all_there_is = ids.len() < LIST_ROWS;
        if is_all_there_is {
            self.progress.catch_ups += 1;
        }
        if self.progress.catch_ups > MOST_CATCH_UPS {
            return Err(Error::Schema(format!(
                "rows reach {} faster than they can be copied; run this again at a quieter time, \
                 and it goes on from here",
                self.mapping.old
            )));
        }
        let afterwards = if ids.len() <= BATCH_ROWS { Stage::CutOver } else { Stage::ListToCopy };
        self.progress.work_through(ids, Stage::Copy, afterwards);
        Ok(())
    }

    async fn copy_batch(&mut self) -> Result<(), Error> {
        let copier = self.copier();
        let mut transaction =
            Transaction::begin_exclusive(&*self.database.pool, &copier.statements).await?;
        let copied = copier.copy(&mut transaction, self.progress.batch()).await?;
        transaction.commit().await?;
        self.progress.copied += copied;
        self.progress.finish_batch();
        Ok(())
    }

    /// Locks writers out, copies the last rows and creates the triggers, unless more than a batch is
    /// left. It returns the next stage.
    async fn cut_over(&mut self) -> Result<Stage, Error> {
        if let Some(numbers) = self.number_checks() {
            numbers.check_other_bridges().await?;
        }
        let bridge = Bridge(&self.mapping);
        let copier = self.copier();
        let statements = &copier.statements;
        let mut transaction =
            Transaction::begin_exclusive(&*self.database.pool, statements).await?;

        let is_bridged =
            !transaction.query(statements.render("find_forward_trigger")).await?.is_empty();
        if is_bridged {
            // On MySQL, a run may have crashed between the two triggers.
            if transaction.query(statements.render("find_mark_trigger")).await?.is_empty() {
                transaction.run([bridge.create_mark_trigger()]).await?;
            }
            transaction.commit().await?;
            return Ok(Stage::ListToMark);
        }

        let asked_for_lock = Instant::now();
        transaction.run([statements.render("lock_out_writers")]).await?;
        let mut last_rows = Vec::new();
        if self.existing != ExistingRows::Skip {
            last_rows = copier.list_last_to_copy(&mut transaction, BATCH_ROWS + 1).await?;
        }
        if last_rows.len() > BATCH_ROWS {
            transaction.commit().await?;
            return Ok(Stage::ListToCopy);
        }
        let copied = copier.copy(&mut transaction, &last_rows).await?;
        copier.check_copied(copied, last_rows.len() as u64)?;
        transaction.run(bridge.create_triggers()).await?;
        transaction.commit().await?;
        self.progress.copied += copied;
        self.progress.writers_waited = asked_for_lock.elapsed();
        Ok(Stage::ListToMark)
    }

    async fn list_to_mark(&mut self) -> Result<(), Error> {
        let mut ids = Vec::new();
        if self.mapping.columns.published_at.is_some() {
            ids = self.copier().list_to_mark(LIST_ROWS).await?;
        }
        let afterwards = if ids.len() < LIST_ROWS { Stage::DropLedger } else { Stage::ListToMark };
        self.progress.work_through(ids, Stage::Mark, afterwards);
        Ok(())
    }

    fn copier(&self) -> Copier<'_> {
        Copier::new(&*self.database.pool, &self.mapping, self.existing)
    }

    fn number_checks(&self) -> Option<NumberChecks<'_>> {
        NumberChecks::if_needed(&self.database, &self.mapping, self.bridged)
    }
}
