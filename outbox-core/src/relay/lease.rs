use std::time::{Duration, Instant};

/// No database is so slow that its lanes should wait longer for a relay that has died.
const LONGEST_STRETCH: Duration = Duration::from_secs(60);

/// When a lease ends by the relay's own clock, which is no later than by the database's.
#[derive(Debug)]
pub(super) struct LeaseClock {
    usual: Duration,
    pub ends_at: Instant,
    pub renew_at: Instant,
    /// How long the last two writes took.
    write_times: [Duration; 2],
}

impl LeaseClock {
    pub fn new(usual: Duration, asked_at: Instant) -> Self {
        let write_times = [Duration::ZERO; 2];
        Self { usual, ends_at: asked_at + usual, renew_at: asked_at + usual / 3, write_times }
    }

    /// How long to renew it for, if that is due.
    ///
    /// A lease that is shorter than a write would lapse before we heard of its renewal, and nothing
    /// would ever be sent. One slow write may be a pause, but two are a slow database.
    pub fn renewal(&self, now: Instant) -> Option<Duration> {
        let [last, before] = self.write_times;
        let stretched = (3 * last.min(before)).min(LONGEST_STRETCH);
        (now >= self.renew_at).then_some(self.usual.max(stretched))
    }

    pub fn written(&mut self, renewal: Option<Duration>, asked_at: Instant, now: Instant) {
        self.write_times = [now.saturating_duration_since(asked_at), self.write_times[0]];
        if let Some(lasts) = renewal {
            self.ends_at = asked_at + lasts;
            self.renew_at = asked_at + lasts / 3;
        }
    }
}
