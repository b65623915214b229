//! Time to move a huge row, which plain SQL can write, from one table to another.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures_timer::Delay;
use futures_util::future::select;

use crate::database::session::Timeouts;

/// The slowest database that is waited for.
const BYTES_A_SECOND: usize = 10_000_000;

/// Runs `step`, which copies `bytes` within the server, with timeouts that allow for that.
///
/// The server is silent meanwhile. The relay takes each wake-up for a sign of life, so a timer
/// gives one each second for as long as the copy may take.
pub(super) async fn with_time_to_copy<F: Future>(
    bytes: usize,
    step: impl FnOnce(Timeouts) -> F,
) -> F::Output {
    let seconds = u32::try_from(bytes / BYTES_A_SECOND).unwrap_or(u32::MAX);
    let signs_of_life = async {
        for _ in 0..seconds {
            Delay::new(Duration::from_secs(1)).await;
        }
        pending().await
    };
    let step = step(Timeouts::RELAY.with_longer_statements(seconds));
    select(pin!(step), pin!(signs_of_life)).await.factor_first().0
}
