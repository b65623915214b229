//! Finding the rows that the database refuses to move, so that they die alone.
//!
//! A constraint or trigger that someone has added to our tables can refuse one row, and with it
//! every statement that the row is in. A write that fails in that way is run again, with a
//! [`Search`] that halves each refused group until the row is found.

use outbox_core::store::{Died, Failures, Hold, Setback, Until};

use super::decode::decode;
use super::store::{FETCH, RelayStore, WRITE};
use crate::Error;
use crate::database::names::Tables;
use crate::database::session::Session;
use crate::database::sql_file::sql;
use crate::dialect::list;
use crate::driver::DbErrorKind;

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
    tables: &'a Tables,
    attempt: Attempt,
    /// The next group is last.
    groups: Vec<&'a [T]>,
    current: &'a [T],
    pub refused: Vec<(&'a T, Error)>,
}

impl<'a, T> Search<'a, T> {
    pub fn new(tables: &'a Tables, rows: &'a [T], attempt: Attempt) -> Self {
        let groups = if rows.is_empty() { Vec::new() } else { vec![rows] };
        Self { tables, attempt, groups, current: &[], refused: Vec::new() }
    }

    /// The next group. Pass the result of moving it to [`record`](Self::record).
    pub async fn next(&mut self, session: &mut Session) -> Result<Option<&'a [T]>, Error> {
        let Some(group) = self.groups.pop() else { return Ok(None) };
        if self.attempt == Attempt::Searching {
            session.script(&sql!(self.tables, WRITE.begin_group)).await?;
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
                session.script(&sql!(self.tables, WRITE.keep_group)).await?;
                return Ok(Some(moved));
            }
            Err(error) if is_refusal(&error) => error,
            Err(error) => return Err(error),
        };
        session.script(&sql!(self.tables, WRITE.undo_group)).await?;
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

fn refuses_all(error: &Error) -> Error {
    Error::Schema(format!(
        "events cannot be moved between the outbox's tables ({error}); \
         remove the column, constraint or trigger that is in the way"
    ))
}

impl RelayStore<'_> {
    /// Fails if history refuses even the plainest row, so that no event is blamed for that.
    pub(super) async fn try_history(&self, session: &mut Session) -> Result<(), Error> {
        let tried = session.script(&sql!(self.tables, WRITE.try_history)).await;
        tried.map_err(|error| if is_refusal(&error) { refuses_all(&error) } else { error })
    }

    /// A row that even the held table refuses cannot be put aside, so the relay has to stop.
    pub(super) fn cannot_hold(&self, ids: &[i64], error: Error) -> Error {
        const MOST_NAMED: usize = 20;
        if !is_refusal(&error) {
            return error;
        }
        let Tables { pending, held, .. } = self.tables;
        Error::Schema(format!(
            "an event cannot be moved to {held} ({error}); give that table the columns and \
             constraints of {pending}, or correct the row, whose id is among [{}]",
            list(&ids[..ids.len().min(MOST_NAMED)])
        ))
    }

    /// Holds each of these pending or held rows as dead, for its reason. One that is behind another
    /// head waits for its turn instead.
    pub(super) async fn hold_as_dead(
        &self,
        session: &mut Session,
        refused: Vec<(i64, String)>,
    ) -> Result<Vec<Died>, Error> {
        let mut died = Vec::new();
        for (id, error) in refused {
            let failures = Failures { attempts: 1, rejections: 1 };
            let setback = Setback { until: Until::OperatorActs, failures, error };
            let hold = Hold { rows: vec![id], setback: Some(setback.clone()) };
            self.hold(session, &[hold]).await.map_err(|error| self.cannot_hold(&[id], error))?;
            let head = sql!(self.tables, FETCH.head, ids = id, largest = -1);
            let head = session.query(head, vec![]).await?.pop();
            died.extend(
                head.map(|mut row| Died { event: decode(&mut row, false).envelope, setback }),
            );
        }
        Ok(died)
    }
}
