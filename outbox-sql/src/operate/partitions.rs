//! Removing a week of history at once, which only Postgres can.

use super::History;
use super::StoredSettings;
use super::retention::Retention;
use crate::Error;
use crate::database::names::Tables;
use crate::database::session::{Session, scalar};
use crate::driver::DbErrorKind;

pub(super) enum Week {
    Kept,
    Expired,
    Busy,
}

impl History<'_> {
    /// Finds out whether all of a partition has expired, and if so may truncate it.
    pub(super) async fn expire_week(
        &self,
        part: u32,
        retention: &Retention,
        truncate: bool,
    ) -> Result<Week, Error> {
        let Some(cutoff) = retention.truncatable_before(part) else { return Ok(Week::Kept) };
        let Tables { dialect, history, .. } = &*self.database.tables;
        let partition = self.database.tables.partition(part);
        let recent = format!(
            "SELECT 1 FROM {history} WHERE week = {part} AND settled_at >= {} LIMIT 1",
            dialect.timestamp(&cutoff.to_string())
        );
        let first = [
            // A table that was detached from history is someone's to keep, and `recent` cannot see it.
            format!(
                "SELECT pg_relation_size(oid) FROM pg_class \
                 WHERE oid = '{partition}'::regclass AND relispartition"
            ),
            recent.clone(),
        ];
        let (mut session, [size, found]) = Session::begin_with(&*self.database.pool, first).await?;
        let mut expired = scalar(&size) > Some(0) && found.is_empty();
        if expired && truncate {
            // Queued behind a long reader, such as a dump, we would hold up every later reader.
            let lock = format!(
                "SET LOCAL lock_timeout = '200ms'; LOCK TABLE {partition} IN ACCESS EXCLUSIVE MODE"
            );
            match session.script(&lock).await {
                Err(Error::Database(error)) if error.kind() == DbErrorKind::Unavailable => {
                    return Ok(Week::Busy);
                }
                locked => locked?,
            }
            // A row may have come in before we had the lock. TRUNCATE would take it unseen.
            expired = session.query(recent, vec![]).await?.is_empty();
            if expired {
                let settings = session
                    .query(StoredSettings::of(self.database).settings_query(), vec![])
                    .await?;
                retention.confirm(&StoredSettings::of(self.database).read_settings(&settings)?)?;
                session.script(&format!("TRUNCATE {partition}")).await?;
            }
        }
        session.commit().await?;
        Ok(if expired { Week::Expired } else { Week::Kept })
    }
}
