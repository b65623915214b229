//! One task reads the database, however many pages are open, and keeps the last 15 minutes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use outbox_sql::{Error, HeldEvent, HeldFilter, HeldState, SqlStore, Status};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const EVERY: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(8);
const KEPT: Duration = Duration::from_secs(15 * 60);
/// The rate spans this many earlier readings, because ids and counts are not read at one instant.
const RATE_SPAN: usize = 3;
pub const MOST_STUCK: usize = 25;

pub struct Reading {
    pub at: Instant,
    pub status: Status,
    pub stuck: Vec<HeldEvent>,
    last_row_id: i64,
}

impl Reading {
    pub async fn take(store: &SqlStore) -> Result<Self, Error> {
        let at = Instant::now();
        let (status, last_row_id) = (store.status().await?, store.last_row_id().await?);
        let mut stuck = store.held(&HeldFilter::default(), MOST_STUCK).await?;
        // A head that has not failed belongs to an aggregate that is only busy.
        stuck.retain(|head| head.state != HeldState::Ready);
        Ok(Self { at, status, stuck, last_row_id })
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub backlog: u64,
    pub age: Duration,
    /// Events a second that left the backlog.
    pub rate: Option<f64>,
    undelivered: u64,
    last_row_id: i64,
    relaying: bool,
}

pub struct History {
    /// The last reading that succeeded.
    pub latest: Reading,
    /// Why the one after it failed.
    pub error: Option<String>,
    /// Oldest first. A failed reading leaves a gap.
    pub samples: VecDeque<(Instant, Option<Sample>)>,
}

impl History {
    pub fn new(first: Reading) -> Self {
        let mut history = Self { latest: first, error: None, samples: VecDeque::new() };
        history.sample_latest();
        history
    }

    fn add(&mut self, reading: Result<Reading, String>) {
        match reading {
            Ok(reading) => {
                (self.latest, self.error) = (reading, None);
                self.sample_latest();
            }
            Err(error) => {
                self.error = Some(error);
                self.samples.push_back((Instant::now(), None));
            }
        }
        self.samples.retain(|(at, _)| at.elapsed() < KEPT);
    }

    fn sample_latest(&mut self) {
        let Reading { at, ref status, last_row_id, .. } = self.latest;
        let backlog = status.pending.value + status.held.value + status.dead.value;
        let mut sample = Sample {
            backlog,
            age: status.oldest_undelivered.unwrap_or_default(),
            rate: None,
            undelivered: backlog + status.scheduled.value,
            last_row_id,
            relaying: !status.relays.is_empty() && !status.settings.paused,
        };
        let unbroken = self.samples.iter().rev().map_while(|(at, it)| Some((*at, (*it)?)));
        sample.rate = unbroken.take(RATE_SPAN).last().map(|(then, before)| {
            // What was written and is no longer here has left. A rollback uses up an id too, so
            // with no relay at work ids are left out, or a stalled outbox would seem to deliver.
            let written = match before.relaying || sample.relaying {
                true => sample.last_row_id.saturating_sub(before.last_row_id) as f64,
                false => 0.0,
            };
            let left = written + before.undelivered as f64 - sample.undelivered as f64;
            left.max(0.0) / (at - then).as_secs_f64()
        });
        self.samples.push_back((at, Some(sample)));
    }
}

/// Adds readings for ever.
pub async fn record(store: &SqlStore, history: &watch::Sender<History>) {
    loop {
        sleep(EVERY).await;
        let reading = match timeout(DEADLINE, Reading::take(store)).await {
            Ok(reading) => reading.map_err(|error| error.to_string()),
            Err(_) => Err("the database did not answer in time".into()),
        };
        history.send_modify(|history| history.add(reading));
    }
}
