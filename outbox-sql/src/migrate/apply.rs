//! Applying migrations to a database that others are using, and may be migrating too.

use std::time::{Duration, Instant};

use futures_timer::Delay;

use super::statements::{LOCK_WAIT, SQL};
use super::{Migrated, OUTBOX_SCHEMA, Schema, history_key};
use crate::database::names::{TableName, Tables};
use crate::database::rows::Rows;
use crate::database::session::{Session, read};
use crate::database::sql_file::sql;
use crate::driver::{DbError, DbErrorKind, Pool};
use crate::tables::setup::check_encoding;
use crate::{Dialect, Error};

const REST_WHEN_LOCKED_OUT: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const REST_WHILE_ANOTHER_MIGRATES: Duration = Duration::from_millis(100);

impl Schema {
    pub async fn migrate(&self, pool: &dyn Pool, name: &TableName) -> Result<Migrated, Error> {
        let dialect = pool.dialect();
        let tables = Tables::new(name, dialect);
        // The inbox stores only ASCII and bytes, and has no history.
        let is_postgres_outbox = dialect == Dialect::Postgres && self.noun == OUTBOX_SCHEMA.noun;
        if is_postgres_outbox {
            let [encoding] = read(pool, [sql!(tables, SQL.database_encoding)]).await?;
            check_encoding(encoding)?;
        }
        // A service that migrates as it starts takes no lock when there is nothing to do.
        let mut from = self.usable_version(name, Self::read_versions(pool, name).await?)?;
        let mut before_last = String::new();
        if is_postgres_outbox && from == 1 {
            for script in history_key::build_ahead(pool, &tables).await? {
                self.run(pool, name, &|_| script.clone()).await.map_err(history_key::explain)?;
            }
            before_last = history_key::stop_autovacuum(&tables);
        }
        if from < self.latest() {
            let script = |from| before_last.clone() + &self.statements(name, dialect, from);
            from = self.run(pool, name, &script).await?;
        }
        Ok(Migrated { from, to: from.max(self.latest()) })
    }

    /// Runs the script for the version that it finds, unless that is the latest, and returns that
    /// version. It waits for its turn for as long as another instance is at work.
    async fn run(
        &self,
        pool: &dyn Pool,
        name: &TableName,
        script: &(dyn Fn(u32) -> String + Sync),
    ) -> Result<u32, Error> {
        let mut locked_out = Duration::ZERO;
        loop {
            let started = Instant::now();
            let rest = match self.try_run(pool, name, script).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => REST_WHILE_ANOTHER_MIGRATES,
                Err(Error::Database(cause)) if was_locked_out(&cause, started.elapsed()) => {
                    locked_out += started.elapsed() + REST_WHEN_LOCKED_OUT;
                    if locked_out > GIVE_UP_AFTER {
                        return Err(Error::Schema(format!(
                            "the tables of {name} could not be locked for a minute ({}); nothing is \
                             lost, so let any backup or long transaction end, and run `{}` again",
                            cause.message(),
                            self.command
                        )));
                    }
                    REST_WHEN_LOCKED_OUT
                }
                Err(error) => return Err(error),
            };
            Delay::new(rest).await;
        }
    }

    /// One transaction. `None` means that it is another instance's turn.
    async fn try_run(
        &self,
        pool: &dyn Pool,
        name: &TableName,
        script: &(dyn Fn(u32) -> String + Sync),
    ) -> Result<Option<u32>, Error> {
        let dialect = pool.dialect();
        let tables = Tables::new(name, dialect);
        let lock = sql!(tables, SQL.take_turn);
        let first = [lock, name.exists(dialect, "_migrations"), name.exists(dialect, "")];
        let (mut session, [locked, ours, taken]) = Session::begin_with(pool, first).await?;
        if locked.one::<Option<bool>>()? != Some(true) {
            return session.commit().await.map(|()| None);
        }
        if ours.is_empty() && !taken.is_empty() {
            return Err(Error::Schema(format!(
                "a table named {name} exists, but `{}` did not make it; choose another name with {}",
                self.command, self.flag
            )));
        }
        let mut found = 0;
        if !ours.is_empty() {
            let versions = session.query(Self::versions_query(name, dialect), vec![]).await?;
            found = self.usable_version(name, versions)?;
        }
        if found < self.latest() {
            let timeouts = sql!(tables, SQL.timeouts, lock_wait_ms = LOCK_WAIT.as_millis());
            if !timeouts.is_empty() {
                session.script(&timeouts).await?;
            }
            session.script(&script(found)).await?;
        }
        if dialect == Dialect::MySql {
            session.script(&sql!(tables, SQL.end_turn)).await?;
        }
        session.commit().await?;
        Ok(Some(found))
    }
}

fn was_locked_out(error: &DbError, after: Duration) -> bool {
    match error.kind() {
        // What fails sooner, as on a read-only server, did not wait for a lock.
        DbErrorKind::Unavailable => after >= LOCK_WAIT,
        DbErrorKind::Conflict => true,
        _ => false,
    }
}
