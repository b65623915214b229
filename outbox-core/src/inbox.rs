//! The consuming side: what the guards take and say, and the port behind the consumer loop.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Incoming, InvalidEvent, Message, Timestamp};

/// What makes two deliveries the same event. Both parts compare byte for byte, at any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    source: &'a str,
    id: &'a str,
}

impl<'a> Key<'a> {
    /// The event that the producer `source` calls `id`.
    pub fn new(source: &'a str, id: &'a str) -> Result<Self, InvalidEvent> {
        if id.is_empty() {
            return Err(InvalidEvent::new(
                "the event's id is empty, so all such events would count as one; give it an id",
            ));
        }
        Ok(Self { source, id })
    }

    /// The key of a message that a relay, or any other producer of CloudEvents, has sent. Without a
    /// source, its destination stands for one.
    pub fn of(message: &'a Incoming) -> Result<Self, InvalidEvent> {
        let source = message.attribute("source").unwrap_or(&message.destination);
        Self::new(source, message.attribute("id").unwrap_or_default())
    }

    /// Who produced it.
    pub fn source(&self) -> &'a str {
        self.source
    }

    /// Its id there.
    pub fn id(&self) -> &'a str {
        self.id
    }
}

/// One producer's aggregate: the unit of order, and of versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aggregate<'a> {
    /// Who produces its events.
    pub source: &'a str,
    /// Its type, such as `order`.
    pub kind: &'a str,
    /// Which one.
    pub id: &'a str,
}

/// How an event's aggregate version compares with the highest seen before.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "an older version must not be applied"]
pub enum Version {
    /// It is lower. Drop the event.
    Older,
    /// It is the same, as when one change raised two events.
    Same,
    /// It is one higher, or the first seen.
    Next,
    /// It is higher, and these versions were never seen.
    Gap(RangeInclusive<i64>),
}

impl Version {
    /// Compares `version` with the `highest` so far.
    pub fn compare(version: i64, highest: Option<i64>) -> Self {
        match highest {
            Some(highest) if version < highest => Self::Older,
            Some(highest) if version == highest => Self::Same,
            Some(highest) if version - 1 > highest => Self::Gap(highest + 1..=version - 1),
            _ => Self::Next,
        }
    }
}

/// One consumer's markers and parked messages, in the database where its effects happen.
///
/// An aggregate's *parked* messages wait in order, and later ones are parked behind them. The oldest
/// is the *head*, and only the head is ever resumed. A *kept* message is stored too, but nothing
/// waits for it until an operator retries it.
/// Dropping any of these futures, or a transaction, rolls it back.
///
/// A message is *too old* if it has no marker, and the consumer has deleted markers from after the
/// broker stored it. So a marker must be dated no earlier than any copy's `stored_at`.
pub trait InboxStore: Send + Sync + 'static {
    /// The driver's connection, on which handlers run their statements.
    type Connection: Send + 'static;
    /// Where follow-up events go.
    type Outbox: Send + Sync + 'static;
    /// An open transaction.
    type Transaction: InboxTransaction<Connection = Self::Connection, Outbox = Self::Outbox>;

    /// The consumer's name.
    fn consumer(&self) -> &str;

    /// How many transactions it suits to keep open at once.
    fn concurrency(&self) -> usize;

    /// The store's name for an aggregate.
    fn aggregate_key(&self, aggregate: Aggregate<'_>) -> AggregateKey;

    /// Fails unless the inbox's tables, and the outbox's, are there and usable.
    fn check(
        &self,
        outbox: Option<&Self::Outbox>,
    ) -> impl Future<Output = Result<(), InboxError>> + Send;

    /// Runs before the first message. It takes note of markers that were deleted with no record.
    fn prepare(&self) -> impl Future<Output = Result<(), InboxError>> + Send;

    /// Opens a transaction and writes the markers of the messages that may be applied, waiting for
    /// any other transaction that has written one of them. The server ends the transaction if it
    /// hears nothing for `idle_timeout`.
    fn begin(
        &self,
        claims: &[Claim<'_>],
        idle_timeout: Duration,
    ) -> impl Future<Output = Result<Begun<Self::Transaction>, InboxError>> + Send;

    /// Stores a message behind its aggregate's parked ones, under the aggregate's lock. One that is
    /// unhandled or too old is kept instead.
    fn park(&self, parking: Parking<'_>)
    -> impl Future<Output = Result<Parked, InboxError>> + Send;

    /// Looks at the aggregates with parked messages, and names at most `limit` whose head is due,
    /// longest due first.
    fn survey(&self, limit: usize) -> impl Future<Output = Result<Survey, InboxError>> + Send;

    /// If the aggregate's head is due, opens a transaction that has locked the aggregate, removed
    /// the head and made the next one due. It has written no marker. It does not wait for an
    /// aggregate that is locked, because another instance may be about to defer its head.
    fn resume(
        &self,
        aggregate: &AggregateKey,
        idle_timeout: Duration,
    ) -> impl Future<Output = Result<Option<(Self::Transaction, Head)>, InboxError>> + Send;

    /// Records that resuming failed, if `row` is still the head.
    fn defer_head(
        &self,
        aggregate: &AggregateKey,
        row: i64,
        deferral: &Deferral,
    ) -> impl Future<Output = Result<(), InboxError>> + Send;

    /// Makes `row`, which was kept and then retried, a kept message again.
    fn keep_again(
        &self,
        aggregate: &AggregateKey,
        row: i64,
    ) -> impl Future<Output = Result<(), InboxError>> + Send;

    /// Deletes one batch of expired markers and unhandled messages, and says whether more may be
    /// left.
    fn clean_up_some(&self) -> impl Future<Output = Result<bool, InboxError>> + Send;
}

/// The transaction that writes a marker, an effect and its follow-up events.
pub trait InboxTransaction: Send + 'static {
    /// As for [`InboxStore`].
    type Connection;
    /// As for [`InboxStore`].
    type Outbox;

    /// The connection it is open on.
    fn connection(&mut self) -> &mut Self::Connection;

    /// Writes a marker, and says whether it is new.
    fn claim(
        &mut self,
        key: Key<'_>,
        stored_at: Option<Timestamp>,
    ) -> impl Future<Output = Result<bool, InboxError>> + Send;

    /// Compares `version` with the aggregate's highest, and raises that.
    fn advance(
        &mut self,
        aggregate: &AggregateKey,
        version: i64,
    ) -> impl Future<Output = Result<Version, InboxError>> + Send;

    /// Enqueues events, in order.
    fn emit(
        &mut self,
        outbox: &Self::Outbox,
        messages: Vec<Message>,
    ) -> impl Future<Output = Result<(), InboxError>> + Send;

    /// Succeeds only if everything since it began has committed.
    fn commit(self) -> impl Future<Output = Result<(), InboxError>> + Send;

    /// Rolls back. [`InboxError::Unavailable`] shows that the connection was lost.
    fn roll_back(self) -> impl Future<Output = Result<(), InboxError>> + Send;
}

/// A store's name for an aggregate, of bounded length.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AggregateKey(pub String);

/// A message that is to be applied.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// Its event.
    pub key: Key<'a>,
    /// When the broker stored it.
    pub stored_at: Option<Timestamp>,
    /// Its aggregate.
    pub aggregate: &'a AggregateKey,
}

/// What [`InboxStore::begin`] found.
#[derive(Debug)]
pub struct Begun<T> {
    /// One for each claim, in their order.
    pub admissions: Vec<Admission>,
    /// It holds the markers of those that are [`Admission::First`]. If none is, there is none.
    pub transaction: Option<T>,
}

/// Whether a message may be applied.
///
/// A second copy among the same claims is a duplicate if the first is admitted, and otherwise is
/// turned back like it. Later claims of its aggregate are then [`BehindParked`](Self::BehindParked).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The event is new, and nothing parked is ahead of it.
    First,
    /// It has had its effect.
    Duplicate,
    /// Its aggregate has parked messages, which must be applied first.
    BehindParked,
    /// It is older than the markers, so nothing tells whether it has had its effect.
    TooOld,
}

/// A message to park.
#[derive(Clone, Copy, Debug)]
pub struct Parking<'a> {
    /// The message, which is kept byte for byte.
    pub message: &'a Incoming,
    /// Its id, if it has one.
    pub id: Option<&'a str>,
    /// Its type, if it has one.
    pub event_type: Option<&'a str>,
    /// Its aggregate.
    pub aggregate: Aggregate<'a>,
    /// Why.
    pub cause: &'a Cause,
}

/// Why a message is to be parked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It seems to be behind a parked message, or too old. It is stored only if that is so.
    NotBegun,
    /// It was not applied.
    Deferred(Deferral),
    /// Its type has no handler.
    Unhandled,
}

/// Why a message was not applied, and what comes next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deferral {
    /// The cause, for an operator.
    pub why: String,
    /// Its failures so far.
    pub tries: Tries,
    /// When it is due again. With `None` it waits for an operator.
    pub retry_in: Option<Duration>,
}

/// One message's failures. A message that becomes its aggregate's head, or that an operator
/// retries, starts with none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    /// All of them. They set the backoff.
    pub failures: u32,
    /// Those that spent an attempt.
    pub attempts: u32,
    /// Those that were timeouts.
    pub timeouts: u32,
}

/// What [`InboxStore::park`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parked {
    /// It is stored, now or by an earlier copy.
    Stored,
    /// It is too old, and is kept, whatever the cause was.
    TooOld,
    /// It is not stored, because another copy has had its effect.
    Duplicate,
    /// It is not stored, because the parked messages ahead of it have gone. Try it again.
    NothingAhead,
}

/// The state of the aggregates for which one consumer has parked messages.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// Those whose head is due.
    pub due: Vec<AggregateKey>,
    /// How many wait for an operator, plus the messages that are too old, which do so too. A store
    /// may stop counting at a large number.
    pub stuck: u64,
    /// How long ago the oldest head was parked.
    pub oldest: Option<Duration>,
}

/// An aggregate's oldest parked message.
#[derive(Clone, Debug)]
pub struct Head {
    /// Its row.
    pub row: i64,
    /// Its failures so far.
    pub tries: Tries,
    /// Whether no message is behind it.
    pub is_last: bool,
    /// Whether it was kept, until an operator retried it.
    pub was_kept: bool,
    /// The message, or why it cannot be read. After an error the transaction must be rolled back.
    pub message: Result<Incoming, InboxError>,
}

/// Why an inbox could not do something. The text quotes no secret or payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InboxError {
    /// The database did not answer, or cannot work now. A commit may or may not have happened.
    Unavailable(String),
    /// The database answered, and said no.
    Refused(String),
}

impl fmt::Display for InboxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(why) | Self::Refused(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for InboxError {}
