//! Refusing what MySQL cannot take, before anything is written.
//!
//! A time that a `TIMESTAMP` cannot hold becomes NULL or zero, by version and SQL mode, and its
//! event would be sent at once. A statement over `max_allowed_packet` costs the connection.

use std::time::Duration;

use outbox_core::{InvalidEvent, Schedule, Timestamp};

use super::Sealed;
use super::insert::{SQL, size};
use crate::database::names::TableName;
use crate::database::rows::{Rows, row};
use crate::dialect::span_micros;
use crate::driver::{Executor, Statement};
use crate::{Dialect, Error};

const LATEST_MICROS: i64 = i32::MAX as i64 * 1_000_000;

/// Up to these, an event is safe on any usable server, and asking is not worth a round trip.
const SAFE_BYTES: usize = 256 * 1024;
const SAFE_DELAY: Duration = Duration::from_secs(86_400);

/// More than a statement takes apart from its rows.
const BYTES_AROUND_THE_ROWS: usize = 1024;

row! {
    struct Limits {
        now: i64,
        packet: usize,
    }
}

/// Returns how many bytes of rows one statement may carry.
pub(super) async fn check(
    executor: &mut dyn Executor,
    name: &TableName,
    events: &[Sealed],
) -> Result<usize, Error> {
    let mut longest_delay = Duration::ZERO;
    for event in events {
        match event.schedule {
            Some(Schedule::At(time)) => check_time(time.as_micros())?,
            Some(Schedule::After(delay)) => longest_delay = longest_delay.max(delay),
            None => {}
        }
    }
    if longest_delay <= SAFE_DELAY && events.iter().map(size).sum::<usize>() <= SAFE_BYTES {
        return Ok(SAFE_BYTES);
    }

    let ask = SQL.render(Dialect::MySql, name, "limits", &[]);
    let Limits { now, packet } = executor.query(&Statement::plain(&ask)).await?.one()?;
    check_time(now + span_micros(longest_delay))?;
    let room = packet.saturating_sub(BYTES_AROUND_THE_ROWS);
    match events.iter().map(size).find(|size| *size > room) {
        None => Ok(room),
        Some(size) => Err(InvalidEvent::new(format!(
            "the event needs a packet of {} bytes and the server's max_allowed_packet is {packet}; \
             raise that, or store the payload elsewhere and send a reference",
            size + BYTES_AROUND_THE_ROWS
        ))
        .into()),
    }
}

fn check_time(micros: i64) -> Result<(), InvalidEvent> {
    if micros <= LATEST_MICROS {
        return Ok(());
    }
    Err(InvalidEvent::new(format!(
        "the event is due at {}, and MySQL's times end at {}; schedule it earlier",
        Timestamp::from_micros(micros),
        Timestamp::from_micros(LATEST_MICROS)
    )))
}
