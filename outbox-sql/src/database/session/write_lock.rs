//! Taking SQLite's one write lock.

use std::time::{Duration, Instant};

use crate::Error;
use crate::database::rows::Rows;
use crate::driver::{Connection, Statement};

/// What SQLite says after it has waited. Its other errors come at once, and are not tried again.
const BUSY: &str = "database is locked";

/// Begins a write transaction. One that reads first would fail if another wrote in between.
///
/// SQLite's own wait tries about ten times a second, and so misses the gaps that a writer who never
/// pauses leaves. This tries every millisecond, for as long as the connection is set to wait.
pub(super) async fn begin(connection: &mut dyn Connection) -> Result<(), Error> {
    let setting = Statement::plain("SELECT timeout FROM pragma_busy_timeout");
    let millis: u64 = connection.query(&setting).await?.one()?;
    let deadline = Instant::now() + Duration::from_millis(millis);
    let attempt =
        format!("PRAGMA busy_timeout = 1; BEGIN IMMEDIATE; PRAGMA busy_timeout = {millis}");
    loop {
        match connection.script(&attempt).await {
            Err(error) if error.to_string().contains(BUSY) && Instant::now() < deadline => {}
            // After an error the connection is closed, so its setting need not be put back.
            result => return Ok(result?),
        }
    }
}
