//! Sending events from history again.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use outbox_core::Timestamp;
use outbox_core::limits::MAX_NAME_CHARS;

use super::history::{Entry, Place, Quest};
use super::job::leading;
use super::query::text_literal;
use super::{EventFilter, Job};
use crate::driver::Row;
use crate::session::Session;
use crate::tables::{EVENT_COLUMNS, Tables};
use crate::{Error, SqlStore};

const ROWS_IN_A_STRETCH: i64 = 20_000;
const EVENTS_IN_A_BATCH: usize = 1000;
const BYTES_IN_A_BATCH: i64 = 4 << 20;

/// What to replay, and where to. The default is every published event, to where it went before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplayRequest {
    /// The events' envelope.
    pub events: EventFilter,
    /// Only events that were published, or discarded, at or after this time.
    pub settled_since: Option<Timestamp>,
    /// The discarded events, instead of the published ones.
    pub discarded: bool,
    /// Another destination.
    pub destination: Option<String>,
}

/// The search of history that comes before a [`Replay`]. It changes nothing, reads all of history
/// once, and keeps about 100 bytes for each event that it finds.
#[derive(Debug)]
#[must_use = "a search replays nothing"]
pub struct ReplaySearch {
    store: SqlStore,
    condition: String,
    destination: Option<String>,
    next: Option<Place>,
    /// Where the current part ended when we began on it. Relays keep adding to it.
    end: Option<i64>,
    /// An event that was replayed before is in history twice, and its first row has its place in
    /// the order. The key is 128 bits of hash of the event id, which may be much longer.
    found: HashMap<[u64; 2], Entry>,
    hashers: [RandomState; 2],
}

/// A fixed list of events from history, which [`Job`] enqueues again in their original order, with
/// the same event ids and new row ids.
///
/// A consumer that uses the guard skips those it has seen. They queue behind whatever is pending,
/// so they may reach a consumer after newer events of their aggregate.
#[derive(Debug)]
#[must_use = "nothing is replayed until it is run"]
pub struct Replay {
    store: SqlStore,
    destination: Option<String>,
    entries: Vec<Entry>,
    passed: usize,
    done: u64,
}

impl SqlStore {
    /// Prepares to search history for the events to replay.
    pub async fn replay(&self, request: &ReplayRequest) -> Result<ReplaySearch, Error> {
        let is_usable = |name: &&String| {
            (1..=MAX_NAME_CHARS).contains(&name.trim().chars().count())
                && !name.contains(|c: char| c.is_control() || c == '{')
        };
        if let Some(name) = request.destination.as_ref().filter(|name| !is_usable(name)) {
            return Err(Error::InvalidSetting(format!(
                "{name:?} cannot be a destination; name one topic, subject or routing key, \
                 in at most {MAX_NAME_CHARS} characters and with no placeholder"
            )));
        }
        self.check_schema().await?;
        let dialect = self.dialect();
        let state = if request.discarded { "discarded" } else { "published" };
        let mut condition =
            format!("o.state = '{state}' AND {}", request.events.condition(dialect));
        if let Some(since) = request.settled_since {
            condition +=
                &format!(" AND {} >= {}", dialect.micros("o.settled_at"), since.as_micros());
        }
        Ok(ReplaySearch {
            store: self.clone(),
            condition,
            destination: request.destination.as_ref().map(|name| name.trim().to_owned()),
            next: Some(Place::default()),
            end: None,
            found: HashMap::new(),
            hashers: Default::default(),
        })
    }
}

impl ReplaySearch {
    /// Does what is left of the search, and returns the replay.
    pub async fn finish(mut self) -> Result<Replay, Error> {
        while self.step().await?.is_some() {}
        let mut entries: Vec<_> = self.found.into_values().collect();
        // Row ids, and not the order of settling, are what orders an aggregate's events.
        entries.sort_unstable();
        Ok(Replay { store: self.store, destination: self.destination, entries, passed: 0, done: 0 })
    }
}

impl Job for ReplaySearch {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Some(from) = self.next else { return Ok(None) };
        let quest = Quest {
            wanted: &self.condition,
            notable: "1 = 0",
            detail: "o.event_id",
            rows: ROWS_IN_A_STRETCH,
        };
        let stretch = self.store.stretch(from, quest, Row::text).await?;
        for (entry, event_id) in stretch.found {
            let key = self.hashers.each_ref().map(|hasher| hasher.hash_one(&event_id));
            let first = self.found.entry(key).or_insert(entry);
            *first = entry.min(*first);
        }
        let end = *self.end.get_or_insert(stretch.end);
        self.next = stretch.next.filter(|next| next.position <= end).or_else(|| {
            self.end = None;
            self.store.tables.next_part(from)
        });
        Ok(self.next.map(|_| Duration::ZERO))
    }

    fn done(&self) -> u64 {
        self.found.len() as u64
    }
}

impl Replay {
    /// How many events were found. Fewer are replayed if cleanup removes some first.
    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    /// The rows `o` to enqueue, as what follows `FROM`.
    fn copies(&self, batch: &[Entry]) -> String {
        let Tables { dialect, history, .. } = &*self.store.tables;
        let columns = EVENT_COLUMNS.split(", ").map(|column| match (column, &self.destination) {
            ("destination", Some(name)) => format!("{} AS {column}", text_literal(*dialect, name)),
            // The backlog's age counts from here, and not from `created_at`. Were the clock to
            // step back past it, the event would be scheduled and lose its place.
            ("deliver_at", _) => {
                format!(
                    "{} AS {column}",
                    dialect.timestamp(&format!("{} - 1000000", dialect.now()))
                )
            }
            _ => column.to_owned(),
        });
        let (columns, rows) = (columns.collect::<Vec<_>>(), self.store.tables.is_among(batch));
        format!("(SELECT id, {} FROM {history} o WHERE {rows}) o", columns.join(", "))
    }
}

impl Job for Replay {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let left = &self.entries[self.passed..];
        let sizes = left.iter().take(EVENTS_IN_A_BATCH).map(|entry| entry.size);
        let batch = &left[..leading(sizes, BYTES_IN_A_BATCH)];
        if batch.is_empty() {
            return Ok(None);
        }
        let (copies, started) = (self.copies(batch), Instant::now());
        let select = |columns: &str| format!("SELECT {columns} FROM {copies} ORDER BY o.id");
        // This is one more writer, and needs no lane's lock.
        let mut session = Session::begin(&*self.store.pool).await?;
        let copied = self.store.copy_to_pending(&mut session, select).await?;
        session.commit().await?;
        self.passed += batch.len();
        self.done += copied;
        Ok((self.passed < self.entries.len()).then(|| started.elapsed()))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
