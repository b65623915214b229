//! Leases: who may work on which aggregates.

use std::sync::Arc;

use outbox_core::store::{Acquired, LeaseGrant, LeaseRequest, fair_share};

use super::fetch::Scan;
use super::store::RelayStore;
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::{list, span_micros};
use crate::migrate::{OUTBOX_SCHEMA, Schema};
use crate::tables::Setup;

static SQL: SqlFile = SqlFile::new(include_str!("lanes.sql"));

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
    pub in_lane: String,
    /// The outbox has no other lane.
    pub is_the_only_one: bool,
    ttl_micros: i64,
}

/// A write transaction that holds the lock on its lane's lease.
pub(super) struct Locked {
    pub session: Session,
    pub keeps_history: bool,
}

row! {
    struct Ownership {
        lane: u32,
        /// `None` if the lease has lapsed.
        owner: Option<String>,
    }
}

row! {
    struct TakenLane {
        lane: u32,
        fence: i64,
        lane_count: u32,
        server: i64,
        source: String,
    }
}

impl RelayStore<'_> {
    /// Begins a write for a lane, and renews its lease. Returns `None` if that is lost.
    pub(super) async fn lock_lane(&self, lane: &Lane) -> Result<Option<Locked>, Error> {
        let lock = sql!(self.tables, SQL.lock, is_ours = lane.is_ours);
        let renew = sql!(self.tables, SQL.renew, is_ours = lane.is_ours, ttl = lane.ttl_micros);
        let (session, [retention, _]) = self.database.begin_for_relay([lock, renew]).await?;
        match retention.optional::<i64>()? {
            Some(seconds) => Ok(Some(Locked { session, keeps_history: seconds != 0 })),
            None => session.commit().await.map(|()| None),
        }
    }

    pub async fn lease_lanes(&self, request: &LeaseRequest) -> Result<LeaseGrant<Lease>, Error> {
        let tables = self.tables;
        let setup = Setup::of(self.database);
        let survey = [
            Schema::versions_query(&tables.name, tables.dialect),
            sql!(tables, SQL.owners),
            sql!(tables, SQL.live_relays),
            setup.missing_rows_query(),
        ];
        let (mut session, [versions, lanes, relays, missing]) =
            self.database.begin_for_relay(survey).await?;
        OUTBOX_SCHEMA.check_versions(&tables.name, versions)?;
        setup.check_missing_rows(missing)?;
        self.heartbeat(&mut session, request).await?;

        let me = request.relay.as_str();
        let lanes: Vec<Ownership> = lanes.all()?;
        let relays: Vec<String> = relays.all()?;
        let owned_by =
            |relay| lanes.iter().filter(|lane| lane.owner.as_deref() == Some(relay)).count();
        let loads: Vec<_> = relays.iter().map(|relay| (relay.as_str(), owned_by(relay))).collect();
        let share = fair_share(lanes.len(), me, &loads);
        let is_free = |lane: &&Ownership| {
            lane.owner.as_deref().is_none_or(|owner| owner == me)
                && !request.working.contains(&lane.lane)
        };
        let free: Vec<i64> = lanes.iter().filter(is_free).map(|lane| lane.lane.into()).collect();
        let acquired = match share.saturating_sub(request.working.len()).min(free.len()) {
            0 => Vec::new(),
            wanted => self.take_lanes(&mut session, request, &free, wanted).await?,
        };
        session.commit().await?;
        Ok(LeaseGrant { acquired, share })
    }

    async fn heartbeat(&self, session: &mut Session, request: &LeaseRequest) -> Result<(), Error> {
        let tables = self.tables;
        let me = || vec![request.relay.as_str().into()];
        let ttl = span_micros(request.ttl);
        if session.execute(sql!(tables, SQL.heartbeat, ttl), me()).await? > 0 {
            return Ok(());
        }
        session.execute(sql!(tables, SQL.first_heartbeat, ttl), me()).await?;
        let dead = session.query(sql!(tables, SQL.relays_dead_for_an_hour), vec![]).await?;
        for relay in dead.all::<String>()? {
            session.execute(sql!(tables, SQL.forget_relay), vec![relay.into()]).await?;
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
        let tables = self.tables;
        let me = || vec![request.relay.as_str().into()];
        let ttl = span_micros(request.ttl);
        let lock = sql!(tables, SQL.lock_free_lanes, lanes = list(free), wanted);
        let locked: Vec<i64> = session.query(lock, me()).await?.all()?;
        if locked.is_empty() {
            return Ok(Vec::new());
        }
        session.execute(sql!(tables, SQL.take_lanes, lanes = list(&locked), ttl), me()).await?;
        let awaited =
            session.query(tables.awaited_query(), vec![]).await?.all::<Option<String>>()?;
        let awaited: Vec<String> = awaited.into_iter().flatten().collect();
        let taken = sql!(tables, SQL.taken_lanes, lanes = list(&locked));
        let acquire = |TakenLane { lane, fence, lane_count, server, source }| {
            let leased = Lane {
                is_ours: sql!(tables, SQL.lease_is_ours, lane, fence, server),
                in_lane: match lane_count {
                    1 => "1 = 1".into(),
                    _ => sql!(tables, SQL.in_lane, lane, lane_count),
                },
                is_the_only_one: lane_count == 1,
                ttl_micros: ttl,
            };
            let lease = Lease { lane: leased, scan: Scan::new(tables), settles_held: false };
            Acquired { lane, lease, source: Arc::from(source), awaited: awaited.clone() }
        };
        Ok(session.query(taken, vec![]).await?.all()?.into_iter().map(acquire).collect())
    }

    pub async fn release_lane(&self, lease: &Lease) -> Result<(), Error> {
        let release = sql!(self.tables, SQL.release, is_ours = lease.lane.is_ours);
        self.database.begin_for_relay([release]).await?.0.commit().await
    }

    pub async fn withdraw(&self, relay: &str) -> Result<(), Error> {
        let (mut session, []) = self.database.begin_for_relay([]).await?;
        session.execute(sql!(self.tables, SQL.forget_relay), vec![relay.into()]).await?;
        session.execute(sql!(self.tables, SQL.release_all), vec![relay.into()]).await?;
        session.commit().await
    }
}
