//! Applying migrations to a database that others are using, and may be migrating too.

use std::time::{Duration, Instant};

use futures_timer::Delay;

use super::{Migrated, OUTBOX_SCHEMA, Schema, history_key};
use crate::database::names::TableName;
use crate::database::session::{Session, read, scalar};
use crate::driver::{DbError, DbErrorKind, Pool};
use crate::{Dialect, Error};

/// Whoever needs a table queues behind our request to lock it, so that request is brief. On Postgres
/// it is under `deadlock_timeout`, so we are the one to give way. MySQL counts in whole seconds.
pub(super) const LOCK_WAIT: Duration = Duration::from_millis(250);
const REST_WHEN_LOCKED_OUT: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const REST_WHILE_ANOTHER_MIGRATES: Duration = Duration::from_millis(100);

impl Schema {
    pub async fn migrate(&self, pool: &dyn Pool, name: &TableName) -> Result<Migrated, Error> {
        let dialect = pool.dialect();
        // The inbox stores only ASCII and bytes, and has no history.
        let is_postgres_outbox = dialect == Dialect::Postgres && self.noun == OUTBOX_SCHEMA.noun;
        if is_postgres_outbox {
            require_utf8(pool).await?;
        }
        // A service that migrates as it starts takes no lock when there is nothing to do.
        let mut from = self.usable_version(name, &Self::read_versions(pool, name).await?)?;
        let mut before_last = String::new();
        if is_postgres_outbox && from == 1 {
            for script in history_key::build_ahead(pool, name).await? {
                self.run(pool, name, &|_| script.clone()).await.map_err(history_key::explain)?;
            }
            before_last = history_key::stop_autovacuum(name);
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
        // Instances that waited on the server would take all of a pooler's connections.
        let lock = dialect.pick(
            "SELECT pg_try_advisory_xact_lock(hashtext('outbox migration'))::int",
            "SELECT GET_LOCK('outbox migration', 0)",
            "SELECT 1",
        );
        let first = [lock.into(), name.exists(dialect, "_migrations"), name.exists(dialect, "")];
        let (mut session, [locked, ours, taken]) = Session::begin_with(pool, first).await?;
        if scalar(&locked) != Some(1) {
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
            found = self.usable_version(name, &versions)?;
        }
        if found < self.latest() {
            session.script(&(timeouts(dialect) + &script(found))).await?;
        }
        if dialect == Dialect::MySql {
            // This lock outlasts a transaction, and the next instance must see our commit.
            let release = "COMMIT AND NO CHAIN NO RELEASE; DO RELEASE_LOCK('outbox migration')";
            session.script(release).await?;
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

/// Waiting for a lock is limited, and building an index is not. The session undoes these settings.
fn timeouts(dialect: Dialect) -> String {
    match dialect {
        // Only Postgres 17 and later have `transaction_timeout`.
        Dialect::Postgres => format!(
            "SELECT set_config(name, '0', true) FROM pg_settings \
             WHERE name IN ('statement_timeout', 'transaction_timeout');\n\
             SET LOCAL lock_timeout = {};\n",
            LOCK_WAIT.as_millis()
        ),
        Dialect::MySql => "SET lock_wait_timeout = 1 /*M! , max_statement_time = 0 */;\n".into(),
        // Its writers do not queue behind one that waits.
        Dialect::Sqlite => String::new(),
    }
}

async fn require_utf8(pool: &dyn Pool) -> Result<(), Error> {
    let [encoding] = read(pool, ["SELECT current_setting('server_encoding')".into()]).await?;
    match encoding.first().and_then(|row| row.text(0)).unwrap_or_default().as_str() {
        "UTF8" => Ok(()),
        other => Err(Error::Schema(format!(
            "this database's encoding is {other}, which cannot keep every event as it was written; \
             use a database made with `CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0`"
        ))),
    }
}
