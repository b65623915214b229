//! Shares out a database's memory. Every relay starts with a small window, which is enough unless it
//! has a backlog. Those that have one take turns with a few full windows.

use std::time::Duration;

use outbox_core::relay::Config;
use tokio::time::Instant;

const FULL_WINDOWS: usize = 2;
/// A full window has this many times fewer rows than the configured one. With larger batches, a
/// backlog keeps the other outboxes' fresh events waiting at the relay and the database.
const FULL_SHARE: usize = 4;
/// The same for a small window's rows and bytes.
const SMALL_SHARE: usize = 64;
/// Neither has fewer rows than this, unless the configured one does.
const LEAST_ROWS: usize = 64;
/// How long a relay keeps a full window that another is waiting for.
const TURN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Window {
    #[default]
    Small,
    Full,
}

impl Window {
    pub fn apply_to(self, config: &Config) -> Config {
        let (rows, window_bytes) = match self {
            Self::Small => {
                (config.window_rows / SMALL_SHARE, config.window_bytes.div_ceil(SMALL_SHARE))
            }
            Self::Full => (config.window_rows / FULL_SHARE, config.window_bytes),
        };
        let window_rows = rows.max(LEAST_ROWS).min(config.window_rows);
        Config { window_rows, window_bytes, ..config.clone() }
    }
}

/// One outbox's stake in the windows.
pub(super) struct Claim<'a> {
    /// What it is to have. A relay that has the other is restarted.
    pub granted: &'a mut Window,
    /// What its relay has, and since when.
    pub running: Option<(Window, Instant)>,
    pub is_behind: bool,
}

/// Grants free windows to those that have waited longest, and ends turns for the rest.
pub(super) fn share_out(mut claims: Vec<Claim<'_>>, now: Instant) {
    claims.sort_by_key(|claim| claim.running.map(|(_, since)| since));
    let (full, small): (Vec<_>, Vec<_>) = claims.into_iter().partition(|claim| {
        *claim.granted == Window::Full || matches!(claim.running, Some((Window::Full, _)))
    });
    let mut waiting = small.into_iter().filter(|claim| claim.is_behind);
    for claim in waiting.by_ref().take(FULL_WINDOWS.saturating_sub(full.len())) {
        *claim.granted = Window::Full;
    }
    let has_had_its_turn =
        |claim: &Claim| matches!(claim.running, Some((Window::Full, since)) if now - since >= TURN);
    for claim in full.into_iter().filter(has_had_its_turn).take(waiting.count()) {
        *claim.granted = Window::Small;
    }
}
