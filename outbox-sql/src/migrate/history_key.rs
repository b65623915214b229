//! Building version 2's index on Postgres's history without holding up relays.
//!
//! An index build blocks writes to its partition only, and relays write to one: this week's. So the
//! other seven are indexed first, and that one while new rows go to next week's. Cleanup goes by
//! `settled_at`, so those rows expire on time. The migration then finds the indexes in place.
//!
//! `CREATE INDEX CONCURRENTLY` cannot run in a transaction. Behind a pooler it could then neither
//! lift a role's `statement_timeout` nor keep other instances out, and it would wait for every
//! older snapshot in the database.

use crate::database::names::TableName;
use crate::database::session::{read, scalar};
use crate::driver::{DbErrorKind, Pool};
use crate::{Dialect, Error};

const WEEKS: i64 = 8;
const THIS_WEEK: &str = "SELECT floor(date_part('epoch', now()) / 604800)::bigint % 8";
/// As in `2.postgres.sql`, or the migration would build its own.
const KEY: &str = "settled_at, id, week, event_id";

/// Scripts to run in order, in a transaction each. Any of them can be run again.
pub(super) async fn build_ahead(pool: &dyn Pool, name: &TableName) -> Result<Vec<String>, Error> {
    let [this_week] = read(pool, [THIS_WEEK.into()]).await?;
    let this_week = scalar(&this_week).unwrap_or_default();
    let later = |weeks: i64| (this_week + weeks) % WEEKS;
    let index = |week: i64| {
        let index = name.bare(Dialect::Postgres, &format!("_history_{week}_key"));
        let partition = name.table(Dialect::Postgres, &format!("_history_{week}"));
        format!("CREATE UNIQUE INDEX IF NOT EXISTS \"{index}\" ON {partition} ({KEY})")
    };
    let history = name.table(Dialect::Postgres, "_history");
    let divert = format!("ALTER TABLE ONLY {history} ALTER COLUMN week SET DEFAULT {}", later(1));
    let scripts = (1..WEEKS).map(later).map(index).chain([divert, index(this_week)]);
    Ok(scripts.map(|script| stop_autovacuum(name) + &script).collect())
}

/// Autovacuum gives way only to a lock request that has waited for `deadlock_timeout`, which our
/// brief ones never do. This one can wait that long, since no reader or writer queues behind it.
pub(super) fn stop_autovacuum(name: &TableName) -> String {
    format!(
        "SET LOCAL lock_timeout = '10s';\n\
         LOCK TABLE {} IN SHARE UPDATE EXCLUSIVE MODE;\n\
         SET LOCAL lock_timeout = {};\n",
        name.table(Dialect::Postgres, "_history"),
        super::apply::LOCK_WAIT.as_millis()
    )
}

pub(super) fn explain(error: Error) -> Error {
    match error {
        Error::Database(cause) if cause.kind() == DbErrorKind::Duplicate => Error::Schema(format!(
            "history holds copies of a row, with the same {KEY} ({}); delete all but one of \
             each, and run `outbox migrate` again",
            cause.message()
        )),
        other => other,
    }
}
