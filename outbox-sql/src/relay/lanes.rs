//! Leases: who may work on which aggregates.

use std::sync::Arc;

use outbox_core::store::{Acquired, LeaseGrant, LeaseRequest, fair_share};

use super::RelayStore;
use super::fetch::Scan;
use crate::Error;
use crate::database::names::Tables;
use crate::database::session::{Session, scalar};
use crate::dialect::span_micros;
use crate::migrate::{OUTBOX_SCHEMA, Schema};
use crate::tables::Setup;

/// A relay's right to step one lane of a [`SqlStore`](crate::SqlStore).
#[derive(Debug)]
pub struct Lease {
    pub(super) lane: Lane,
    pub(super) scan: Scan,
    /// The last settle reached into the held table, and the next probably will.
    pub(super) settles_held: bool,
}

/// What stays the same for as long as a lease lasts.
#[derive(Debug)]
pub(super) struct Lane {
    /// Matches the lane's row while the lease is good.
    pub is_ours: String,
    /// Matches a row `o` of an aggregate in this lane.
    pub has_row: String,
    ttl_micros: i64,
}

/// A write transaction that holds the lock on its lane's lease.
pub(super) struct Locked {
    pub session: Session,
    pub keeps_history: bool,
}

impl RelayStore<'_> {
    /// Begins a write for a lane, and renews its lease. Returns `None` if that is lost.
    pub(super) async fn lock_lane(&self, lane: &Lane) -> Result<Option<Locked>, Error> {
        let Tables { dialect, lanes, settings, .. } = &*self.database.tables;
        let Lane { is_ours, ttl_micros, .. } = lane;
        // A stalled relay can wake after losing its lane, and hold an event that the new owner has
        // already fetched. The fence turns it away. The lock keeps a takeover or an operator from
        // coming between this check and our commit.
        let lock = format!(
            "SELECT (SELECT retention_seconds FROM {settings}) FROM {lanes} WHERE {is_ours} {}",
            dialect.for_update()
        );
        let now = dialect.now();
        let renew = format!("UPDATE {lanes} SET expires_at = {now} + {ttl_micros} WHERE {is_ours}");
        let (session, [ours, _]) = self.database.begin_for_relay([lock, renew]).await?;
        if ours.is_empty() {
            session.commit().await?;
            return Ok(None);
        }
        Ok(Some(Locked { session, keeps_history: scalar(&ours) != Some(0) }))
    }

    pub(crate) async fn lease_lanes(
        &self,
        request: &LeaseRequest,
    ) -> Result<LeaseGrant<Lease>, Error> {
        let Tables { dialect, name, lanes, relays, .. } = &*self.database.tables;
        let (me, now) = (request.relay.as_str(), dialect.now());
        let survey = [
            Schema::versions_query(name, *dialect),
            format!("SELECT lane, CASE WHEN expires_at > {now} THEN owner END FROM {lanes}"),
            format!("SELECT name FROM {relays} WHERE expires_at > {now}"),
            self.database.tables.missing_rows_query(),
        ];
        let (mut session, [versions, owners, live, missing]) =
            self.database.begin_for_relay(survey).await?;
        OUTBOX_SCHEMA.check_versions(name, &versions)?;
        Setup::of(self.database).check_missing_rows(&missing)?;

        let until = format!("{now} + {}", span_micros(request.ttl));
        let beat = format!("UPDATE {relays} SET expires_at = {until} WHERE name = ?");
        if session.execute(beat, vec![me.into()]).await? == 0 {
            let join = format!("INSERT INTO {relays} (name, expires_at) VALUES (?, {until})");
            session.execute(join, vec![me.into()]).await?;
            self.forget_long_dead_relays(&mut session).await?;
        }

        let owners: Vec<_> = owners.iter().map(|row| (row.int(0), row.text(1))).collect();
        let live: Vec<String> = live.iter().filter_map(|row| row.text(0)).collect();
        let owned =
            |relay| owners.iter().filter(|(_, owner)| owner.as_deref() == Some(relay)).count();
        let loads: Vec<_> = live.iter().map(|relay| (relay.as_str(), owned(relay))).collect();
        let share = fair_share(owners.len(), me, &loads);
        let free: Vec<i64> = owners
            .iter()
            .filter(|(_, owner)| owner.as_deref().is_none_or(|owner| owner == me))
            .filter_map(|(lane, _)| *lane)
            .filter(|lane| !request.working.iter().any(|working| i64::from(*working) == *lane))
            .collect();
        let wanted = share.saturating_sub(request.working.len()).min(free.len());
        let acquired = match wanted {
            0 => Vec::new(),
            _ => self.take_lanes(&mut session, request, &free, wanted).await?,
        };
        session.commit().await?;
        Ok(LeaseGrant { acquired, share })
    }

    async fn forget_long_dead_relays(&self, session: &mut Session) -> Result<(), Error> {
        let Tables { dialect, relays, .. } = &*self.database.tables;
        let an_hour_ago = format!("{} - 3600000000", dialect.now());
        // One `DELETE` would wait on MySQL for the other relays' heartbeats, and they for ours.
        let dead = format!(
            "SELECT name FROM {relays} WHERE expires_at < {an_hour_ago} ORDER BY name LIMIT 16"
        );
        for row in session.query(dead, vec![]).await? {
            let forget = format!("DELETE FROM {relays} WHERE name = ?");
            session.execute(forget, vec![row.text(0).unwrap_or_default().into()]).await?;
        }
        Ok(())
    }

    async fn take_lanes(
        &self,
        session: &mut Session,
        request: &LeaseRequest,
        free: &[i64],
        wanted: usize,
    ) -> Result<Vec<Acquired<Lease>>, Error> {
        let Tables { dialect, lanes, settings, .. } = &*self.database.tables;
        let (me, now, ttl_micros) =
            (request.relay.as_str(), dialect.now(), span_micros(request.ttl));
        let lock = format!(
            "SELECT lane FROM {lanes} WHERE {} AND (owner IS NULL OR owner = ? OR expires_at <= {now}) \
             ORDER BY lane LIMIT {wanted} {}",
            dialect.among("lane", free),
            dialect.for_update_skip_locked()
        );
        let locked = session.ids(lock, vec![me.into()]).await?;
        if locked.is_empty() {
            return Ok(Vec::new());
        }
        // All at once: with round trips for each lane, a claim on many would never end in time.
        // Given `IN`, MySQL may read the other lanes too, but an `UPDATE` passes their locks.
        let taken = dialect.among("lane", &locked);
        // After a failover the count could repeat a fence that was handed out but not yet
        // replicated. The clock cannot.
        let fence = format!("CASE WHEN fence < {now} THEN {now} ELSE fence + 1 END");
        let take = format!(
            "UPDATE {lanes} SET fence = {fence}, owner = ?, expires_at = {now} + {ttl_micros} \
             WHERE {taken}"
        );
        session.execute(take, vec![me.into()]).await?;
        let awaited = self.awaited_destinations(session).await?;
        let server = dialect.server_identity();
        let read = format!(
            "SELECT lane, fence, lane_count, {server}, source FROM {lanes}, {settings} \
             WHERE {taken} ORDER BY lane"
        );
        let mut acquired = Vec::new();
        for row in session.query(read, vec![]).await? {
            let [lane, fence, count, identity] =
                [0, 1, 2, 3].map(|column| row.int(column).unwrap_or(1));
            let leased = Lane {
                is_ours: format!("lane = {lane} AND fence = {fence} AND {server} = {identity}"),
                has_row: match count {
                    1 => "1 = 1".into(),
                    _ => format!("{} % {count} = {lane}", dialect.aggregate_hash()),
                },
                ttl_micros,
            };
            let lease =
                Lease { lane: leased, scan: Scan::new(&self.database.tables), settles_held: false };
            acquired.push(Acquired {
                lane: u32::try_from(lane).unwrap_or_default(),
                lease,
                source: Arc::from(row.text(4).unwrap_or_default()),
                awaited: awaited.clone(),
            });
        }
        Ok(acquired)
    }

    pub(crate) async fn release_lane(&self, lease: &Lease) -> Result<(), Error> {
        let free = format!("{} WHERE {}", self.free_lanes(), lease.lane.is_ours);
        self.database.begin_for_relay([free]).await?.0.commit().await
    }

    pub(crate) async fn withdraw(&self, relay: &str) -> Result<(), Error> {
        let (mut session, []) = self.database.begin_for_relay([]).await?;
        let leave = format!("DELETE FROM {} WHERE name = ?", self.database.tables.relays);
        session.execute(leave, vec![relay.into()]).await?;
        session
            .execute(format!("{} WHERE owner = ?", self.free_lanes()), vec![relay.into()])
            .await?;
        session.commit().await
    }

    fn free_lanes(&self) -> String {
        format!(
            "UPDATE {} SET owner = NULL, expires_at = 0, fence = fence + 1",
            self.database.tables.lanes
        )
    }
}
