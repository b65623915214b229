//! Leases: who may work on which aggregates.

use std::time::Duration;

use outbox_core::store::{Acquired, LeaseGrant, LeaseRequest, StepError, fair_share};

use super::lease::{Lanes, Lease};
use super::poll;
use super::store::RelayStore;
use crate::Error;
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, Timeouts};
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::{list, span_micros};
use crate::driver::Row;
use crate::migrate::{OUTBOX_SCHEMA, Schema};
use crate::tables::Setup;

static SQL: SqlFile = SqlFile::new(include_str!("lanes.sql"));

/// A write transaction that holds the lock on its lease.
pub(super) struct Locked {
    pub session: Session,
    pub keeps_history: bool,
}

row! {
    struct Ownership {
        lane: u32,
        owner: Option<String>,
        has_lapsed: bool,
    }
}

row! {
    struct Terms {
        fence: i64,
        lane_count: usize,
        server: i64,
        source: String,
    }
}

impl RelayStore<'_> {
    /// Begins a write under a lease, and runs up to two statements in the same round trip.
    pub(super) async fn lock_lanes<const N: usize>(
        &self,
        lanes: &Lanes,
        timeouts: Timeouts,
        then: [String; N],
    ) -> Result<(Locked, [Vec<Row>; N]), StepError> {
        let lock =
            sql!(self.tables, SQL.lock, lanes = list(&lanes.numbers), is_ours = lanes.is_ours);
        let mut then = then.into_iter();
        let first = [lock, then.next().unwrap_or_default(), then.next().unwrap_or_default()];
        let (session, [retentions, results @ ..]) =
            Session::begin_within(&*self.database.pool, timeouts, first).await?;
        let retentions: Vec<i64> = retentions.all()?;
        if retentions.len() < lanes.numbers.len() {
            session.commit().await?;
            return Err(StepError::Fenced);
        }
        let mut results = results.into_iter();
        let results = std::array::from_fn(|_| results.next().unwrap_or_default());
        Ok((Locked { session, keeps_history: !retentions.contains(&0) }, results))
    }

    pub(super) fn renewal(&self, lanes: &Lanes, ttl: Duration) -> String {
        sql!(self.tables, SQL.renew, is_ours = lanes.is_ours, ttl = span_micros(ttl))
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
        let owned_by = |relay: &str| {
            let is_live = |lane: &&Ownership| !lane.has_lapsed;
            lanes.iter().filter(is_live).filter(|lane| lane.owner.as_deref() == Some(relay)).count()
        };
        let loads: Vec<_> = relays.iter().map(|relay| (relay.as_str(), owned_by(relay))).collect();
        let share = fair_share(lanes.len(), me, &loads);
        let (mut own, mut free) = (Vec::new(), Vec::new());
        for lane in lanes.iter().filter(|lane| !request.working.contains(&lane.lane)) {
            match lane.owner.as_deref() {
                Some(owner) if owner == me => own.push(i64::from(lane.lane)),
                Some(_) if !lane.has_lapsed => {}
                _ => free.push(i64::from(lane.lane)),
            }
        }

        let wanted = share.saturating_sub(request.working.len());
        let mut taking = self.lock_free_lanes(&mut session, me, &own, own.len()).await?;
        let surplus = taking.split_off(wanted.min(taking.len()));
        taking.extend(self.lock_free_lanes(&mut session, me, &free, wanted - taking.len()).await?);
        let mut grant = LeaseGrant { acquired: None, share, should_rebalance: false };
        if !request.working.is_empty() {
            grant.should_rebalance = request.working.len() > share || !taking.is_empty();
        } else if !taking.is_empty() {
            grant.acquired = Some(self.take_lanes(&mut session, request, taking).await?);
        }
        if !surplus.is_empty() {
            let is_ours = format!("lane IN ({})", list(&surplus));
            session.execute(sql!(tables, SQL.release, is_ours), vec![]).await?;
        }
        session.commit().await?;
        Ok(grant)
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

    /// Locks up to `wanted` of `lanes` that are free or this relay's, and passes over locked ones.
    async fn lock_free_lanes(
        &self,
        session: &mut Session,
        me: &str,
        lanes: &[i64],
        wanted: usize,
    ) -> Result<Vec<i64>, Error> {
        if lanes.is_empty() || wanted == 0 {
            return Ok(Vec::new());
        }
        let lock = sql!(self.tables, SQL.lock_free_lanes, lanes = list(lanes), wanted);
        session.query(lock, vec![me.into()]).await?.all()
    }

    async fn take_lanes(
        &self,
        session: &mut Session,
        request: &LeaseRequest,
        mut numbers: Vec<i64>,
    ) -> Result<Acquired<Lease>, Error> {
        let tables = self.tables;
        numbers.sort_unstable();
        let lanes = list(&numbers).to_string();
        let Terms { fence, lane_count, server, source } =
            session.query(sql!(tables, SQL.terms, lanes), vec![]).await?.one()?;
        let take = sql!(tables, SQL.take_lanes, lanes, fence, ttl = span_micros(request.ttl));
        session.execute(take, vec![request.relay.as_str().into()]).await?;
        let awaited =
            session.query(tables.awaited_query(), vec![]).await?.all::<Option<String>>()?;
        let are_all = numbers.len() == lane_count;
        let leased = Lanes {
            is_ours: sql!(tables, SQL.lease_is_ours, lanes, fence, server),
            in_our_lanes: match are_all {
                true => "1 = 1".into(),
                false => sql!(tables, SQL.in_lanes, lanes, lane_count),
            },
            are_all,
            numbers,
        };
        Ok(Acquired {
            lanes: leased.numbers.iter().map(|lane| *lane as u32).collect(),
            lease: Lease::new(leased, tables.dialect),
            source: source.into(),
            awaited: awaited.into_iter().flatten().collect(),
        })
    }

    pub async fn release_lanes(&self, lease: &Lease) -> Result<(), Error> {
        poll::close(lease.poller.lock().await.take()).await;
        let release = sql!(self.tables, SQL.release, is_ours = lease.lanes.is_ours);
        self.database.begin_for_relay([release]).await?.0.commit().await
    }

    pub async fn withdraw(&self, relay: &str) -> Result<(), Error> {
        let (mut session, []) = self.database.begin_for_relay([]).await?;
        session.execute(sql!(self.tables, SQL.forget_relay), vec![relay.into()]).await?;
        session.execute(sql!(self.tables, SQL.release_all), vec![relay.into()]).await?;
        session.commit().await
    }
}
