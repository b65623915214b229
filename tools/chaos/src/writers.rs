//! Business transactions: lock some accounts, change them, enqueue, and now and then roll back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use outbox_chaos::Entry;
use outbox_core::{Event, Message};
use outbox_harness::with_pool;
use outbox_store_sqlx::{AnyPool, DbErrorKind, Error, Outbox};
use sqlx::{AssertSqlSafe, Row};
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::consumer::{Charged, VIEWED};
use crate::database::{ACCOUNTS, ENTRY_COLUMNS, entry_values, open_accounts};

/// Accounts that only canaries use. There are enough to fall in every lane and partition.
pub const CANARIES: Range<i64> = 0..24;
const HOT_ACCOUNT: i64 = CANARIES.end;
pub const WRITERS: u32 = 4;
const BURST: u32 = 1000;
const SCHEDULED: i64 = 50;

pub struct Writers {
    pool: watch::Receiver<AnyPool>,
    charged_percent: u8,
    attempts: AtomicI64,
    pub round: AtomicI64,
    /// Events whose commit was confirmed. The ledger may hold more.
    pub committed: AtomicUsize,
    pub failures: AtomicUsize,
    pub last_failure: watch::Sender<String>,
    /// Set while the outbox may give out a row id that is taken.
    pub retry_duplicates: AtomicBool,
    /// Whoever holds this for writing has paused them.
    pub gate: RwLock<()>,
}

/// What one transaction does.
struct Plan {
    /// For each account, whether each of its new entries is charged.
    changes: BTreeMap<i64, Vec<bool>>,
    /// How long it stays open after enqueueing, while higher ids commit.
    linger: Duration,
    commits: bool,
    deliver_after: Option<Duration>,
}

impl Plan {
    fn new(changes: BTreeMap<i64, Vec<bool>>) -> Self {
        Self { changes, linger: Duration::ZERO, commits: true, deliver_after: None }
    }

    fn charging(accounts: Range<i64>) -> Self {
        Self::new(accounts.map(|account| (account, vec![true])).collect())
    }
}

impl Writers {
    pub fn new(pool: watch::Receiver<AnyPool>, charged_percent: u8) -> Self {
        Self {
            pool,
            charged_percent,
            attempts: Default::default(),
            round: Default::default(),
            committed: Default::default(),
            failures: Default::default(),
            last_failure: Default::default(),
            retry_duplicates: Default::default(),
            gate: Default::default(),
        }
    }

    /// One of [`WRITERS`] that together write `rate` events a second, for ever.
    pub async fn write_steadily(&self, rate: u32, mut rng: Rng) {
        loop {
            let events = rng.u32(1..80);
            let next = Instant::now() + Duration::from_secs(1) * events * WRITERS / rate;
            let mut plan = plan(events, self.charged_percent, &mut rng);
            plan.commits = rng.u8(..20) > 0;
            if rng.u8(..10) == 0 {
                plan.linger = Duration::from_millis(rng.u64(..300));
            }
            if let Err(error) = self.write(plan).await {
                self.last_failure.send_replace(error.to_string());
                self.failures.fetch_add(1, Relaxed);
            }
            sleep_until(next).await;
        }
    }

    /// Commits many events at once, so that a fault finds work in flight.
    pub async fn burst(&self, rng: &mut Rng) -> Result<()> {
        self.write(plan(BURST, self.charged_percent, rng)).await.map(drop)
    }

    /// Commits events for the relays to work through. Few are charged, as consumers are slower.
    pub async fn backlog(&self, events: u32, rng: &mut Rng) -> Result<()> {
        self.write(plan(events, self.charged_percent.div_ceil(20), rng)).await.map(drop)
    }

    /// Commits a charged event for each of [`CANARIES`], and returns their attempt.
    pub async fn canaries(&self) -> Result<i64> {
        self.write(Plan::charging(CANARIES)).await
    }

    /// Commits an event for each of a few accounts, even while writers are paused.
    pub async fn trickle(&self) -> Result<()> {
        self.attempt(&Plan::charging(HOT_ACCOUNT..HOT_ACCOUNT + 8)).await.map(drop)
    }

    /// Commits events for later. They stand outside the order, so each opens an account of its own.
    pub async fn schedule(&self, delay: Duration) -> Result<()> {
        let first = ACCOUNTS + SCHEDULED * self.round.load(Relaxed);
        let accounts = first..first + SCHEDULED;
        let open = AssertSqlSafe(open_accounts(accounts.clone()));
        let pool = self.pool.borrow().clone();
        with_pool!(pool, pool => sqlx::raw_sql(open).execute(&pool).await.map(drop))?;
        self.write(Plan { deliver_after: Some(delay), ..Plan::charging(accounts) }).await.map(drop)
    }

    async fn write(&self, plan: Plan) -> Result<i64> {
        loop {
            let _unpaused = self.gate.read().await;
            match self.attempt(&plan).await {
                Err(error) if is_duplicate(&error) && self.retry_duplicates.load(Relaxed) => {}
                ended => return ended,
            }
        }
    }

    async fn attempt(&self, plan: &Plan) -> Result<i64> {
        let (attempt, round) = (self.attempts.fetch_add(1, Relaxed), self.round.load(Relaxed));
        let ids = join(plan.changes.keys().map(i64::to_string));
        let lock =
            format!("SELECT id, version FROM accounts WHERE id IN ({ids}) ORDER BY id FOR UPDATE");
        let pool = self.pool.borrow().clone();
        let mut entries = Vec::new();
        with_pool!(pool, pool => {
            let mut tx = pool.begin().await?;
            for row in sqlx::raw_sql(AssertSqlSafe(lock)).fetch_all(&mut *tx).await? {
                let (account, latest): (i64, i64) = (row.try_get(0)?, row.try_get(1)?);
                for (version, &charged) in (latest + 1..).zip(&plan.changes[&account]) {
                    entries.push(Entry { account, version, attempt, round, charged });
                }
            }
            let record = format!(
                "INSERT INTO ledger ({ENTRY_COLUMNS}) VALUES {}{}",
                join(entries.iter().map(entry_values)),
                update_versions(&entries),
            );
            sqlx::raw_sql(AssertSqlSafe(record)).execute(&mut *tx).await?;
            let events: Vec<_> = entries.iter().map(|entry| event(entry, plan.deliver_after)).collect();
            Outbox::default().enqueue_all(&mut tx, events).await?;
            sleep(plan.linger).await;
            if plan.commits { tx.commit().await? } else { tx.rollback().await? }
        });
        self.committed.fetch_add(if plan.commits { entries.len() } else { 0 }, Relaxed);
        Ok(attempt)
    }
}

fn plan(events: u32, charged_percent: u8, rng: &mut Rng) -> Plan {
    let (mut changes, mut account) = (BTreeMap::<_, Vec<_>>::new(), HOT_ACCOUNT);
    for _ in 0..events {
        if rng.bool() {
            account = rng.i64(HOT_ACCOUNT..ACCOUNTS);
        }
        changes.entry(account).or_default().push(rng.u8(..100) < charged_percent);
    }
    Plan::new(changes)
}

fn event(entry: &Entry, deliver_after: Option<Duration>) -> Message {
    let event_type = if entry.charged { Charged::TYPE } else { VIEWED };
    let event =
        Message::bytes(Charged::AGGREGATE, entry.account.to_string(), event_type, entry.payload())
            .content_type("application/json")
            .id(entry.event_id());
    match deliver_after {
        Some(delay) => event.deliver_after(delay),
        None => event,
    }
}

fn is_duplicate(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Database(cause)) if cause.kind() == DbErrorKind::Duplicate)
}

/// A statement each: given a list, MySQL may scan the table, and writers deadlock with each other.
fn update_versions(entries: &[Entry]) -> String {
    let latest: BTreeMap<_, _> = entries.iter().map(|it| (it.account, it.version)).collect();
    latest
        .iter()
        .map(|(account, version)| {
            format!("; UPDATE accounts SET version = {version} WHERE id = {account}")
        })
        .collect()
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(",")
}
