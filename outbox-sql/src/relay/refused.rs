//! Finding the rows that the database refuses to move, so that they die alone.
//!
//! A constraint or trigger that someone has added to our tables can refuse one row, and with it
//! every statement that the row is in. A write that fails in that way is run again, with a
//! [`Search`] that halves each refused group until the row is found.

use outbox_core::store::{Died, Failures, Hold, Setback, Until};

use super::RelayStore;
use super::decode::{decode, event_columns};
use crate::Error;
use crate::database::names::Tables;
use crate::database::selection::Selection;
use crate::database::session::Session;
use crate::driver::DbErrorKind;
use crate::tables::held::IS_HEAD;

/// With more than this many in one write, the fault is hardly the rows' own.
pub(super) const MOST_REFUSED: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attempt {
    /// All rows go at once, and any error ends the transaction.
    First,
    /// The database refused the first.
    Searching,
}

/// Whether one row could have caused this error. An outage or a missing grant is no row's fault.
pub(super) fn is_refusal(error: &Error) -> bool {
    use DbErrorKind::{Duplicate, Other};
    matches!(error, Error::Database(cause) if matches!(cause.kind(), Duplicate | Other))
}

/// Hands out groups of rows to move, in their order, and learns from each result.
pub(super) struct Search<'a, T> {
    attempt: Attempt,
    /// The next group is last.
    groups: Vec<&'a [T]>,
    current: &'a [T],
    pub refused: Vec<(&'a T, Error)>,
}

impl<'a, T> Search<'a, T> {
    pub fn new(rows: &'a [T], attempt: Attempt) -> Self {
        let groups = if rows.is_empty() { Vec::new() } else { vec![rows] };
        Self { attempt, groups, current: &[], refused: Vec::new() }
    }

    /// The next group. Pass the result of moving it to [`record`](Self::record).
    pub async fn next(&mut self, session: &mut Session) -> Result<Option<&'a [T]>, Error> {
        let Some(group) = self.groups.pop() else { return Ok(None) };
        if self.attempt == Attempt::Searching {
            session.script("SAVEPOINT outbox_group").await?;
        }
        self.current = group;
        Ok(Some(group))
    }

    /// Returns the result if the group was moved, and `None` if it was refused.
    pub async fn record<R>(
        &mut self,
        session: &mut Session,
        result: Result<R, Error>,
    ) -> Result<Option<R>, Error> {
        let error = match result {
            result if self.attempt == Attempt::First => return result.map(Some),
            Ok(moved) => {
                session.script("RELEASE SAVEPOINT outbox_group").await?;
                return Ok(Some(moved));
            }
            Err(error) if is_refusal(&error) => error,
            Err(error) => return Err(error),
        };
        session.script(UNDO).await?;
        match self.current {
            [_] if self.refused.len() == MOST_REFUSED => return Err(refuses_all(&error)),
            [row] => self.refused.push((row, error)),
            rows => {
                let (first, second) = rows.split_at(rows.len() / 2);
                self.groups.extend([second, first]);
            }
        }
        Ok(None)
    }
}

const UNDO: &str = "ROLLBACK TO SAVEPOINT outbox_group; RELEASE SAVEPOINT outbox_group";

fn refuses_all(error: &Error) -> Error {
    Error::Schema(format!(
        "events cannot be moved between the outbox's tables ({error}); \
         remove the column, constraint or trigger that is in the way"
    ))
}

impl RelayStore<'_> {
    /// Fails if history refuses even the plainest row, so that no event is blamed for that.
    pub(super) async fn try_history(&self, session: &mut Session) -> Result<(), Error> {
        let Tables { dialect, history, .. } = &*self.database.tables;
        let trial = format!(
            "SAVEPOINT outbox_group; \
             INSERT INTO {history} (id, size_bytes, created_at, event_id, aggregate_type, \
             aggregate_id, event_type, state, attempts) \
             VALUES (0, 0, {}, '00000000-0000-0000-0000-000000000000', 'event', '0', 'event', \
             'published', 1); {UNDO}",
            dialect.timestamp(dialect.now())
        );
        let tried = session.script(&trial).await;
        tried.map_err(|error| if is_refusal(&error) { refuses_all(&error) } else { error })
    }

    /// Holds each of these pending or held rows as dead, for its reason. One that is behind another
    /// head waits for its turn instead.
    pub(super) async fn hold_as_dead(
        &self,
        session: &mut Session,
        refused: Vec<(i64, String)>,
    ) -> Result<Vec<Died>, Error> {
        let Tables { dialect, held, .. } = &*self.database.tables;
        let mut died = Vec::new();
        for (id, error) in refused {
            let failures = Failures { attempts: 1, rejections: 1 };
            let setback = Setback { until: Until::OperatorActs, failures, error };
            self.hold(session, &[Hold { rows: vec![id], setback: Some(setback.clone()) }]).await?;
            let head = Selection::by_id(*dialect, held, &[id]).and(IS_HEAD);
            let head = head.select(session, &event_columns(*dialect, "1 = 0")).await?.pop();
            died.extend(head.map(|row| Died { event: decode(row, false).envelope, setback }));
        }
        Ok(died)
    }
}
