//! Asking many outboxes one question in one query.
//!
//! One outbox that is broken or locked fails the whole query. So a group that fails is asked again
//! in parts, until the culprit is alone. That one is then set aside, and tried by itself now and then.

use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use outbox_core::StoreError;

use crate::database::names::Tables;
use crate::database::session::{Timeouts, read_within};
use crate::driver::Pool;
use crate::{Error, SqlStore};

/// A locked outbox makes each part that has it wait, so there are few rounds of many parts.
const PARTS: usize = 16;
const SOONEST_RETRY: Duration = Duration::from_secs(1);
const LATEST_RETRY: Duration = Duration::from_secs(30);

/// An outbox, and what the questions remember of it.
pub(super) struct Member {
    pub name: Arc<str>,
    pub store: SqlStore,
    /// The highest pending id when there last was one, or else the last that was given out.
    pub newest_pending: AtomicI64,
    pub is_paused: AtomicBool,
    pub has_had_a_heartbeat: AtomicBool,
    /// Apart, because an outbox that refuses a heartbeat must still be watched.
    pub reading: Trouble,
    pub writing: Trouble,
}

impl Member {
    pub fn new(name: Arc<str>, store: SqlStore) -> Self {
        Self {
            name,
            store,
            newest_pending: AtomicI64::new(i64::MIN),
            is_paused: AtomicBool::new(false),
            has_had_a_heartbeat: AtomicBool::new(false),
            reading: Trouble::default(),
            writing: Trouble::default(),
        }
    }

    pub fn tables(&self) -> &Tables {
        &self.store.database.tables
    }
}

/// Why an outbox is set aside, if it is.
#[derive(Default)]
pub(super) struct Trouble(Mutex<Option<Failure>>);

#[derive(Clone)]
struct Failure {
    error: StoreError,
    since: Instant,
    retry_at: Instant,
}

impl Trouble {
    pub fn is_none(&self) -> bool {
        self.failure().is_none()
    }

    fn note(&self, error: StoreError) {
        let (mut failure, now) = (self.failure(), Instant::now());
        let since = failure.as_ref().map_or(now, |failure| failure.since);
        let retry_at = now + ((now - since) / 4).clamp(SOONEST_RETRY, LATEST_RETRY);
        *failure = Some(Failure { error, since, retry_at });
    }

    fn failure(&self) -> MutexGuard<'_, Option<Failure>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Something to ask of a group of outboxes, which succeeds or fails as a whole.
pub(super) trait Question: Sync {
    type Answer: Send;

    /// The largest group. Postgres has room for about 64 locks for each connection that it allows,
    /// and a transaction locks each table and index that it plans for.
    const MOST: usize;

    fn trouble(member: &Member) -> &Trouble;

    /// An answer for each of `group`, in order. The group is never empty.
    fn ask(
        &self,
        pool: &dyn Pool,
        group: &[Arc<Member>],
    ) -> impl Future<Output = Result<Vec<Self::Answer>, Error>> + Send;
}

pub(super) type Answers<T> = Vec<(Arc<Member>, Result<T, StoreError>)>;

/// Asks all of `members`, and fails only if the database does.
pub(super) async fn ask_all<Q: Question>(
    pool: &dyn Pool,
    question: Q,
    members: Vec<Arc<Member>>,
) -> Result<Answers<Q::Answer>, Error> {
    let (mut answers, mut sound) = (Vec::new(), Vec::new());
    // The last is asked first.
    let mut groups = Vec::new();
    for member in members {
        let failure = Q::trouble(&member).failure().clone();
        match failure {
            None => sound.push(member),
            Some(failure) if failure.retry_at <= Instant::now() => groups.push(vec![member]),
            Some(failure) => answers.push((member, Err(failure.error))),
        }
    }
    groups.extend(sound.chunks(Q::MOST).map(<[_]>::to_vec));
    while let Some(group) = groups.pop() {
        match question.ask(pool, &group).await {
            Ok(theirs) => {
                for (member, answer) in group.into_iter().zip(theirs) {
                    *Q::trouble(&member).failure() = None;
                    answers.push((member, Ok(answer)));
                }
            }
            Err(error) => {
                // No outbox is to blame for an outage.
                read_within(pool, Timeouts::RELAY, ["SELECT 1".into()]).await?;
                if let [culprit] = &group[..] {
                    let error = StoreError::from(error);
                    Q::trouble(culprit).note(error.clone());
                    answers.push((culprit.clone(), Err(error)));
                } else {
                    groups.extend(group.chunks(group.len().div_ceil(PARTS)).map(<[_]>::to_vec));
                }
            }
        }
    }
    Ok(answers)
}
