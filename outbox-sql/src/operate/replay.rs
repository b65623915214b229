//! Sending events from history again.

use std::collections::HashMap;
use std::mem::take;
use std::time::{Duration, Instant};

use outbox_core::Timestamp;
use outbox_core::limits::MAX_NAME_CHARS;

use super::EventFilter;
use super::History;
use super::history::{Entry, Fingerprint, MOST_RESTARTS, Place, Quest, Rewrites, fingerprint};
use crate::database::Database;
use crate::database::names::{EVENT_COLUMNS, Tables};
use crate::database::query::{text, text_literal};
use crate::database::session::Session;
use crate::job::Job;
use crate::job::leading;
use crate::migrate::check_schema;
use crate::tables::PendingTable;
use crate::{Dialect, Error};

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
/// once, and keeps about 200 bytes for each event that it finds.
#[derive(Debug)]
#[must_use = "a search replays nothing"]
pub struct ReplaySearch {
    database: Database,
    condition: String,
    destination: Option<String>,
    next: Option<Place>,
    /// Where the current part ended when we began on it. Relays keep adding to it.
    end: Option<i64>,
    rewrites: Rewrites,
    /// An event that was replayed before is in history twice, and its first row has its place in
    /// the order.
    found: HashMap<Fingerprint, Found>,
}

#[derive(Clone, Copy, Debug)]
struct Found {
    entry: Entry,
    aggregate: Fingerprint,
    created_at: Option<i64>,
}

impl Found {
    fn settled(&self) -> (i64, i64) {
        (self.entry.settled_at, self.entry.id)
    }
}

/// A fixed list of events from history, which [`Job`] enqueues again in their original order, with
/// the same event ids and new row ids.
///
/// A consumer that uses the guard skips those it has seen. They queue behind whatever is pending,
/// so they may reach a consumer after newer events of their aggregate.
#[derive(Debug)]
#[must_use = "nothing is replayed until it is run"]
pub struct Replay {
    /// It has ended, unless rows have moved and are being looked for again.
    search: ReplaySearch,
    /// How often that has happened since the last batch.
    searches: u32,
    matched: u64,
    entries: Vec<Entry>,
    /// The order of `entries`, as SQL.
    order: &'static str,
    passed: usize,
    done: u64,
}

impl History<'_> {
    pub(crate) async fn replay(&self, request: &ReplayRequest) -> Result<ReplaySearch, Error> {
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
        check_schema(self.database).await?;
        let dialect = self.database.dialect();
        let state = if request.discarded { "discarded" } else { "published" };
        let mut condition =
            format!("o.state = '{state}' AND {}", request.events.condition(dialect));
        if let Some(since) = request.settled_since {
            condition +=
                &format!(" AND {} >= {}", dialect.micros("o.settled_at"), since.as_micros());
        }
        Ok(ReplaySearch {
            database: self.database.clone(),
            condition,
            destination: request.destination.as_ref().map(|name| name.trim().to_owned()),
            next: Some(Place::default()),
            end: None,
            rewrites: Rewrites::default(),
            found: HashMap::new(),
        })
    }
}

impl ReplaySearch {
    /// Does what is left of the search, and returns the replay.
    pub async fn finish(mut self) -> Result<Replay, Error> {
        while self.step().await?.is_some() {}
        let mut found = Vec::from_iter(take(&mut self.found).into_values());
        found.sort_unstable_by_key(Found::settled);
        // Row ids order an aggregate's events better than a clock does, unless they started over.
        let mut order = "o.settled_at, o.id";
        if !ids_started_over(&found) {
            found.sort_by_key(|found| found.entry.id);
            order = "o.id, o.settled_at";
        }
        let entries = Vec::from_iter(found.into_iter().map(|found| found.entry));
        let matched = entries.len() as u64;
        Ok(Replay { search: self, searches: 0, matched, entries, order, passed: 0, done: 0 })
    }
}

/// Whether an event was both created and settled after one of its aggregate that has no lower row
/// id, as after a sequence was set back. `found` is in the order of settling.
fn ids_started_over(found: &[Found]) -> bool {
    let mut latest = HashMap::new();
    found.iter().any(|later| {
        latest.insert(later.aggregate, later).is_some_and(|earlier| {
            earlier.entry.id >= later.entry.id && earlier.created_at < later.created_at
        })
    })
}

impl Job for ReplaySearch {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Some(from) = self.next else { return Ok(None) };
        let quest = Quest {
            wanted: &self.condition,
            notable: "1 = 0",
            details: &["o.aggregate_id", &self.database.dialect().micros("o.created_at")],
            rows: ROWS_IN_A_STRETCH,
        };
        let stretch = History::of(&self.database).stretch(from, quest).await?;
        if let Some(start) = self.rewrites.restart(from, &stretch)? {
            self.next = Some(start);
            self.end = None;
            return Ok(Some(Duration::ZERO));
        }
        for (entry, details) in stretch.found {
            let aggregate = fingerprint(text(&details, 0).as_bytes());
            let found = Found { entry, aggregate, created_at: details.int(1) };
            let first = self.found.entry(entry.event).or_insert(found);
            // Equal means the same row, met again at a newer place.
            if found.settled() <= first.settled() {
                *first = found;
            }
        }
        let end = *self.end.get_or_insert(stretch.end);
        self.next = stretch.next.filter(|next| next.position <= end).or_else(|| {
            self.end = None;
            self.database.tables.next_part(from)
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
        self.matched
    }

    /// Whether the event with this id was found.
    pub fn includes(&self, event_id: &str) -> bool {
        let event = fingerprint(event_id.as_bytes());
        self.entries.iter().any(|entry| entry.event == event)
    }

    /// Rows that are not at their places have been removed or have moved. Only a new search tells.
    fn search_again(&mut self) -> Result<(), Error> {
        self.searches += 1;
        if self.searches > MOST_RESTARTS {
            return Err(Error::Schema(
                "the events to replay keep moving or going, as under VACUUM FULL or cleanup; \
                 run this again when that has ended"
                    .into(),
            ));
        }
        self.search.next = Some(Place::default());
        self.search.rewrites = Rewrites::default();
        Ok(())
    }

    /// Gives the events still to replay the places that the new search found them at.
    fn take_new_places(&mut self) {
        let found = take(&mut self.search.found);
        let left = self.entries.split_off(self.passed).into_iter().filter_map(|old| {
            found.get(&old.event).map(|found| found.entry).filter(|new| new.id == old.id)
        });
        self.entries.extend(left);
    }

    /// The rows `o` to enqueue, as what follows `FROM`.
    fn copies(&self, batch: &[Entry]) -> String {
        let ReplaySearch { database, destination, .. } = &self.search;
        let Tables { dialect, history, .. } = &*database.tables;
        let columns = EVENT_COLUMNS.split(", ").map(|column| match (column, destination) {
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
        let (columns, rows) = (columns.collect::<Vec<_>>(), database.tables.is_among(batch));
        format!("(SELECT id, settled_at, {} FROM {history} o WHERE {rows}) o", columns.join(", "))
    }
}

impl Job for Replay {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        if self.search.next.is_some() {
            if self.search.step().await?.is_none() {
                self.take_new_places();
            }
            return Ok(Some(Duration::ZERO));
        }
        let left = &self.entries[self.passed..];
        let sizes = left.iter().take(EVENTS_IN_A_BATCH).map(|entry| entry.size);
        let batch = &left[..leading(sizes, BYTES_IN_A_BATCH)];
        if batch.is_empty() {
            return Ok(None);
        }
        let (database, started) = (&self.search.database, Instant::now());
        // This is one more writer, and needs no lane's lock.
        let mut session = Session::begin(&*database.pool).await?;
        let there = History::of(database).still_there(&mut session, batch).await?;
        // Elsewhere rows never move, so cleanup has removed the others.
        if there.len() < batch.len() && database.dialect() == Dialect::Postgres {
            session.commit().await?;
            return self.search_again().map(|()| Some(Duration::ZERO));
        }
        let (copies, order) = (self.copies(&there), self.order);
        let select = |columns: &str| format!("SELECT {columns} FROM {copies} ORDER BY {order}");
        let copied = PendingTable::of(database).copy_to_pending(&mut session, select).await?;
        if copied != there.len() as u64 {
            if History::of(database).still_there(&mut session, &there).await? != there {
                // Cleanup took a row in between. Dropping the session rolls the batch back.
                return Ok(Some(Duration::ZERO));
            }
            return Err(Error::Schema(format!(
                "only {copied} of a batch of {} events could be enqueued, so none was; run this \
                 again, and if it recurs, drop the trigger or rule on {} that turns them away",
                there.len(),
                database.tables.pending
            )));
        }
        session.commit().await?;
        self.searches = 0;
        self.passed += batch.len();
        self.done += copied;
        Ok((self.passed < self.entries.len()).then(|| started.elapsed()))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
