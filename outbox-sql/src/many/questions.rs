//! What many outboxes are asked at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use outbox_core::store_set::Survey;

use super::together::{Member, Question, Trouble};
use crate::Error;
use crate::database::literal::text_literal;
use crate::database::rows::{Rows, row};
use crate::database::session::{Session, Timeouts, read_within};
use crate::database::sql_file::{SqlFile, sql};
use crate::dialect::span_micros;
use crate::driver::Pool;
use crate::operate::StoredSettings;

pub(super) static SQL: SqlFile = SqlFile::new(include_str!("many.sql"));

/// How far below the newest id that it has seen a glance looks, for an event that commits late.
/// One that is lower still is found by the next survey.
const LATE_IDS: i64 = 100;
/// Lower than any id.
const ANY_ID: i64 = i64::MIN + 1;
const READ_WAIT_MS: u32 = 20;
/// A heartbeat may have to wait for the commit of a relay that is just starting.
const WRITE_WAIT_MS: u32 = 200;

/// Whether an outbox has pending events.
pub(super) struct Glance;

impl Question for Glance {
    type Answer = bool;
    const MOST: usize = 256;

    fn trouble(member: &Member) -> &Trouble {
        &member.reading
    }

    async fn ask(&self, pool: &dyn Pool, group: &[Arc<Member>]) -> Result<Vec<bool>, Error> {
        // One row with a column for each takes less planning than a row for each.
        let columns = join(group, ",\n", |position, member| {
            let above = member.newest_pending.load(Relaxed).saturating_sub(LATE_IDS).max(ANY_ID);
            format!("{} AS n{position}", sql!(member.tables(), SQL.newest_pending, above))
        });
        let limit = sql!(group[0].tables(), SQL.end_soon, milliseconds = READ_WAIT_MS);
        let queries = [limit, format!("SELECT {columns}")];
        let [_, rows] = read_within(pool, Timeouts::RELAY, queries).await?;
        let answers = group.iter().enumerate().map(|(position, member)| {
            let newest = rows.first().and_then(|row| row.int(position));
            newest.inspect(|id| member.newest_pending.store(*id, Relaxed)).is_some()
        });
        Ok(answers.collect())
    }
}

/// How an outbox stands.
pub(super) struct Inspect;

pub(super) struct Inspection {
    pub survey: Survey,
    pub is_paused: bool,
    pub has_pending: bool,
    /// It has no undelivered event of any kind.
    pub is_empty: bool,
}

row! {
    struct Standing {
        n: usize,
        source: String,
        is_paused: bool,
        lanes: usize,
        newest_pending: Option<i64>,
        last_id: Option<i64>,
        newest_held: Option<i64>,
        scheduled_in: Option<i64>,
    }
}

row! {
    struct LiveRelay {
        n: usize,
        name: String,
    }
}

impl Question for Inspect {
    type Answer = Inspection;
    const MOST: usize = 50;

    fn trouble(member: &Member) -> &Trouble {
        &member.reading
    }

    async fn ask(&self, pool: &dyn Pool, group: &[Arc<Member>]) -> Result<Vec<Inspection>, Error> {
        const UNION: &str = "\nUNION ALL\n";
        let limit = || sql!(group[0].tables(), SQL.wait_briefly, milliseconds = READ_WAIT_MS);
        let queries = [
            limit(),
            join(group, UNION, |position, it| {
                sql!(it.tables(), SQL.standing, position, above = ANY_ID)
            }),
            join(group, UNION, |position, it| sql!(it.tables(), SQL.live_relays, position)),
        ];
        let [_, standings, relays] = read_within(pool, Timeouts::RELAY, queries).await?;
        let standings: Vec<Standing> = standings.all()?;
        let relays: Vec<LiveRelay> = relays.all()?;

        // Few have held events, and planning this for all would double the cost.
        let holding = standings.iter().filter(|it| it.newest_held.is_some()).filter_map(|it| {
            Some(sql!(group.get(it.n)?.tables(), SQL.only_waits_for_an_operator, position = it.n))
        });
        let holding = Vec::from_iter(holding).join(UNION);
        let mut only_dead: Vec<usize> = Vec::new();
        if !holding.is_empty() {
            let [_, rows] = read_within(pool, Timeouts::RELAY, [limit(), holding]).await?;
            only_dead = rows.all()?;
        }

        let inspect = |(position, member): (usize, &Arc<Member>)| {
            let standing = standings.iter().find(|standing| standing.n == position);
            let standing = standing
                .ok_or_else(|| StoredSettings::of(&member.store.database).row_is_missing())?;
            let Standing { is_paused, newest_pending, newest_held, scheduled_in, .. } = *standing;
            member.is_paused.store(is_paused, Relaxed);
            // With no bound, each glance would pass all the deleted rows that Postgres still has.
            if let Some(id) = newest_pending.or(standing.last_id) {
                member.newest_pending.store(id, Relaxed);
            }
            let theirs = relays.iter().filter(|relay| relay.n == position);
            let survey = Survey {
                has_held_work: !is_paused
                    && newest_held.is_some()
                    && !only_dead.contains(&position),
                next_scheduled: scheduled_in
                    .filter(|_| !is_paused)
                    .map(|micros| Duration::from_micros(micros.max(0).unsigned_abs())),
                lanes: standing.lanes,
                relays: theirs.map(|relay| relay.name.clone()).collect(),
                source: standing.source.clone(),
            };
            let is_empty = newest_pending.or(newest_held).or(scheduled_in).is_none();
            Ok(Inspection { survey, is_paused, has_pending: newest_pending.is_some(), is_empty })
        };
        group.iter().enumerate().map(inspect).collect()
    }
}

/// Says that a relay is alive for `ttl`, or with `None` that it has gone.
pub(super) struct Heartbeat<'a> {
    pub relay: &'a str,
    pub ttl: Option<Duration>,
}

impl Question for Heartbeat<'_> {
    type Answer = ();
    const MOST: usize = 100;

    fn trouble(member: &Member) -> &Trouble {
        &member.writing
    }

    async fn ask(&self, pool: &dyn Pool, group: &[Arc<Member>]) -> Result<Vec<()>, Error> {
        let relay = text_literal(pool.dialect(), self.relay);
        let script = join(group, ";\n", |_, member| {
            let tables = member.tables();
            let Some(ttl) = self.ttl.map(span_micros) else {
                return sql!(tables, SQL.leave, relay);
            };
            let heartbeat = sql!(tables, SQL.heartbeat, relay, ttl);
            match member.has_had_a_heartbeat.load(Relaxed) {
                true => heartbeat,
                // In this order, two relays that start together do not wait for each other's rows.
                false => sql!(tables, SQL.forget_relays_dead_for_an_hour) + ";\n" + &heartbeat,
            }
        });
        let limit = sql!(group[0].tables(), SQL.wait_briefly, milliseconds = WRITE_WAIT_MS);
        Session::begin_within(pool, Timeouts::RELAY, [limit, script]).await?.0.commit().await?;
        Ok(group.iter().map(|member| member.has_had_a_heartbeat.store(true, Relaxed)).collect())
    }
}

fn join(group: &[Arc<Member>], between: &str, part: impl Fn(usize, &Member) -> String) -> String {
    let parts = group.iter().enumerate().map(|(position, member)| part(position, member));
    Vec::from_iter(parts).join(between)
}
