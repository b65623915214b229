//! Services that commit one event at a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use outbox_harness::with_pool;
use outbox_relay::Nudger;
use sqlx::{AssertSqlSafe, Connection};
use tokio::sync::Barrier;
use tokio::task::{JoinSet, spawn_blocking};

use crate::database::Db;
use crate::events::Events;

#[derive(Clone, Default)]
pub(crate) struct Writers {
    pub count: usize,
    /// Events a second from all of them together, or as fast as they can.
    pub rate: Option<usize>,
    pub nudger: Option<Nudger>,
    /// Once set, they leave the rest of the events unwritten.
    pub stop: Arc<AtomicBool>,
}

pub(crate) struct Commit {
    pub n: usize,
    pub sent: Instant,
    pub confirmed: Instant,
}

/// The clock starts once all have connected, or the slow ones would catch up in a burst.
struct Gate {
    connected: Barrier,
    start: OnceLock<Instant>,
    /// How long after the start each event is due. Empty for writers that run flat out.
    schedule: Vec<Duration>,
}

impl Writers {
    /// Commits every event, and returns the commits in the order of their events.
    pub async fn write(self, db: &Db, events: &Events) -> Result<Vec<Commit>> {
        let schedule = self.rate.map(|rate| schedule(rate, events.count)).unwrap_or_default();
        let connected = Barrier::new(self.count);
        let gate = Arc::new(Gate { connected, start: OnceLock::new(), schedule });
        let mut writers: JoinSet<_> = (0..self.count)
            .map(|index| self.clone().write_share(index, db.clone(), events.clone(), gate.clone()))
            .collect();
        let mut commits = Vec::new();
        while let Some(share) = writers.join_next().await {
            commits.extend(share??);
        }
        commits.sort_by_key(|commit| commit.n);
        Ok(commits)
    }

    async fn write_share(
        self,
        index: usize,
        db: Db,
        events: Events,
        gate: Arc<Gate>,
    ) -> Result<Vec<Commit>> {
        let insert: Arc<str> = db.insert(&events).into();
        // An aggregate has one writer, which is what orders its events.
        let share = (0..events.count).filter(|&n| events.aggregate(n) % self.count == index);
        let mut commits = Vec::new();
        with_pool!(db.open()?, pool => {
            let mut connection = pool.acquire().await?;
            gate.connected.wait().await;
            let start = *gate.start.get_or_init(Instant::now);
            for n in share.take_while(|_| !self.stop.load(Relaxed)) {
                if let Some(&due) = gate.schedule.get(n) {
                    sleep_exactly_until(start + due).await?;
                }
                let mut transaction = connection.begin().await?;
                let query = sqlx::query(AssertSqlSafe(insert.clone()));
                let query = query.bind(events.aggregate_id(n)).bind(events.body(n));
                query.execute(&mut *transaction).await?;
                let sent = Instant::now();
                transaction.commit().await?;
                commits.push(Commit { n, sent, confirmed: Instant::now() });
                self.nudger.iter().for_each(Nudger::nudge);
            }
        });
        Ok(commits)
    }
}

/// Independent arrivals, so that they keep step with no poller. The seed is fixed, so that every
/// contender meets the same bursts.
pub(crate) fn schedule(rate: usize, count: usize) -> Vec<Duration> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut due = Duration::ZERO;
    let next = |_| {
        let gap = -(1.0 - random.f64()).ln() / rate as f64;
        due += Duration::from_secs_f64(gap);
        due
    };
    (0..count).map(next).collect()
}

/// Tokio's timer fires on whole milliseconds, which would put every commit at the same point of a
/// relay's 1 ms polling cycle.
async fn sleep_exactly_until(due: Instant) -> Result<()> {
    let sleep = move || std::thread::sleep(due.saturating_duration_since(Instant::now()));
    Ok(spawn_blocking(sleep).await?)
}

/// The commits a second that were reached.
pub(crate) fn rate(commits: &[Commit]) -> f64 {
    let first = commits.iter().map(|commit| commit.sent).min();
    let last = commits.iter().map(|commit| commit.confirmed).max();
    first.zip(last).map_or(0.0, |(first, last)| commits.len() as f64 / (last - first).as_secs_f64())
}
