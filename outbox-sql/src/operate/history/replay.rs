//! Sending events from history again.

use std::collections::HashMap;
use std::mem;
use std::time::{Duration, Instant};

use outbox_core::Timestamp;
use outbox_core::limits::MAX_NAME_CHARS;

use super::scan::{Address, Fingerprint, History, HistoryRow, MOST_RESTARTS, Page, RewriteWatch};
use crate::database::Database;
use crate::database::literal::text_literal;
use crate::database::rows::{FromRow, Rows, take};
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::Row;
use crate::job::{Job, leading};
use crate::migrate::check_schema;
use crate::operate::filter::EventFilter;
use crate::tables::PendingTable;
use crate::{Dialect, Error};

static SQL: SqlFile = SqlFile::new(include_str!("replay.sql"));

const ROWS_IN_A_PAGE: i64 = 20_000;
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
    state: &'static str,
    /// The request's filters, as SQL.
    filter: String,
    destination: Option<String>,
    /// Where the next page starts, until the search has ended.
    next: Option<Address>,
    /// Where the current partition ended when we began on it. Relays keep adding to it.
    last_position: Option<i64>,
    rewrites: RewriteWatch,
    /// By event id. An event that was replayed before is in history twice, and only its first row
    /// is kept, because that one has its original place in the order.
    found: HashMap<Fingerprint, FoundEvent>,
}

#[derive(Clone, Copy, Debug)]
struct FoundEvent {
    row: HistoryRow,
    aggregate_id: Fingerprint,
    /// Null if a writer stored something that is no time.
    created_at: Option<i64>,
}

impl FromRow for FoundEvent {
    fn from_row(mut row: Row) -> Result<Self, Error> {
        Ok(Self {
            row: HistoryRow::take_from(&mut row)?,
            aggregate_id: take(&mut row, "aggregate_id")?,
            created_at: take(&mut row, "created_at")?,
        })
    }
}

impl FoundEvent {
    fn settling_order(&self) -> (i64, i64) {
        (self.row.settled_at, self.row.id)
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
    rows: Vec<HistoryRow>,
    /// The order of `rows`, as SQL.
    order: String,
    /// How many of `rows` have been dealt with.
    passed: usize,
    done: u64,
}

impl ReplaySearch {
    pub(crate) async fn new(database: &Database, request: &ReplayRequest) -> Result<Self, Error> {
        let destination = request.destination.as_deref().map(checked_destination).transpose()?;
        check_schema(database).await?;
        let mut filter = request.events.condition(&database.tables);
        if let Some(since) = request.settled_since {
            filter += " AND ";
            filter += &sql!(database.tables, SQL.settled_since, time = since.as_micros());
        }
        Ok(Self {
            database: database.clone(),
            state: if request.discarded { "discarded" } else { "published" },
            filter,
            destination,
            next: Some(Address::default()),
            last_position: None,
            rewrites: RewriteWatch::default(),
            found: HashMap::new(),
        })
    }

    /// Does what is left of the search, and returns the replay.
    pub async fn finish(mut self) -> Result<Replay, Error> {
        while self.step().await?.is_some() {}
        let mut found = Vec::from_iter(mem::take(&mut self.found).into_values());
        found.sort_unstable_by_key(FoundEvent::settling_order);
        // Row ids order an aggregate's events better than a clock does, unless they started over.
        let order = if ids_started_over(&found) {
            sql!(self.database.tables, SQL.order_of_settling)
        } else {
            found.sort_by_key(|event| event.row.id);
            sql!(self.database.tables, SQL.order_of_row_ids)
        };
        let rows = Vec::from_iter(found.into_iter().map(|event| event.row));
        let matched = rows.len() as u64;
        Ok(Replay { search: self, searches: 0, matched, rows, order, passed: 0, done: 0 })
    }
}

fn checked_destination(name: &str) -> Result<String, Error> {
    let has_usable_length = (1..=MAX_NAME_CHARS).contains(&name.trim().chars().count());
    if has_usable_length && !name.contains(|c: char| c.is_control() || c == '{') {
        return Ok(name.trim().to_owned());
    }
    Err(Error::InvalidSetting(format!(
        "{name:?} cannot be a destination; name one topic, subject or routing key, \
         in at most {MAX_NAME_CHARS} characters and with no placeholder"
    )))
}

/// Whether the sequence of row ids was set back between two events of an aggregate: one was both
/// created and settled after the other, and yet its id is no higher. `found` is in the order of
/// settling.
fn ids_started_over(found: &[FoundEvent]) -> bool {
    let mut latest = HashMap::new();
    found.iter().any(|later| {
        latest.insert(later.aggregate_id, later).is_some_and(|earlier| {
            earlier.row.id >= later.row.id && earlier.created_at < later.created_at
        })
    })
}

impl Job for ReplaySearch {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        let Some(from) = self.next else { return Ok(None) };
        let history = History::of(&self.database);
        let page = history.page_at(from, ROWS_IN_A_PAGE);
        let find = sql!(
            self.database.tables,
            SQL.find_events,
            row_identity = history.row_identity(),
            in_range = history.in_range(page),
            state = self.state,
            filter = self.filter,
        );
        let Page { answers: [events, _], next, extent } =
            history.read_page(page, [find, String::new()]).await?;
        if let Some(start) = self.rewrites.restart(from, &extent)? {
            self.next = Some(start);
            self.last_position = None;
            return Ok(Some(Duration::ZERO));
        }
        for event in events.all::<FoundEvent>()? {
            let first = self.found.entry(event.row.event_id).or_insert(event);
            // Equal means the same row, met again at a newer address.
            if event.settling_order() <= first.settling_order() {
                *first = event;
            }
        }
        self.last_position = self.last_position.or(extent.last_position);
        self.next = next.filter(|next| Some(next.position) <= self.last_position);
        if self.next.is_none() {
            self.next = history.next_partition(from);
            self.last_position = None;
        }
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
        let event_id = Fingerprint::of(event_id.as_bytes());
        self.rows.iter().any(|row| row.event_id == event_id)
    }

    /// Rows that are not at their addresses have been removed or have moved. Only a new search
    /// tells which.
    fn search_again(&mut self) -> Result<(), Error> {
        self.searches += 1;
        if self.searches > MOST_RESTARTS {
            return Err(Error::Schema(
                "the events to replay keep moving or going, as under VACUUM FULL or cleanup; \
                 run this again when that has ended"
                    .into(),
            ));
        }
        self.search.next = Some(Address::default());
        self.search.rewrites = RewriteWatch::default();
        Ok(())
    }

    /// Gives the rows that are still to be replayed the addresses that the new search found them
    /// at, and forgets those that it did not find.
    fn update_addresses(&mut self) {
        let found = mem::take(&mut self.search.found);
        let left = self.rows.split_off(self.passed).into_iter().filter_map(|old| {
            found.get(&old.event_id).map(|event| event.row).filter(|new| new.id == old.id)
        });
        self.rows.extend(left);
    }

    /// Enqueues a copy of each row, and returns how many the database took.
    async fn enqueue(&self, session: &mut Session, batch: &[HistoryRow]) -> Result<u64, Error> {
        if batch.is_empty() {
            return Ok(0);
        }
        let Self { search: ReplaySearch { database, destination, .. }, order, .. } = self;
        let destination = match destination {
            Some(name) => text_literal(database.dialect(), name),
            None => "o.destination".into(),
        };
        let in_batch = History::of(database).in_batch(batch);
        let select = |columns: &str| {
            sql!(database.tables, SQL.select_copies, columns, destination, in_batch, order)
        };
        PendingTable::of(database).copy_to_pending(session, select).await
    }
}

impl Job for Replay {
    async fn step(&mut self) -> Result<Option<Duration>, Error> {
        if self.search.next.is_some() {
            if self.search.step().await?.is_none() {
                self.update_addresses();
            }
            return Ok(Some(Duration::ZERO));
        }
        let left = &self.rows[self.passed..];
        let sizes = left.iter().take(EVENTS_IN_A_BATCH).map(|row| row.size);
        let batch = &left[..leading(sizes, BYTES_IN_A_BATCH)];
        if batch.is_empty() {
            return Ok(None);
        }
        let started = Instant::now();
        let database = &self.search.database;
        let history = History::of(database);
        // This is one more writer, and needs no lane's lock.
        let mut session = Session::begin(&*database.pool).await?;
        let there = history.still_there(&mut session, batch).await?;
        // Only Postgres moves rows. Elsewhere, cleanup has removed those that are not there.
        if there.len() < batch.len() && database.dialect() == Dialect::Postgres {
            session.commit().await?;
            return self.search_again().map(|()| Some(Duration::ZERO));
        }
        let copied = self.enqueue(&mut session, &there).await?;
        if copied != there.len() as u64 {
            if history.still_there(&mut session, &there).await? != there {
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
        Ok((self.passed < self.rows.len()).then(|| started.elapsed()))
    }

    fn done(&self) -> u64 {
        self.done
    }
}
