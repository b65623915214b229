//! How much may be on its way to the broker: what the link has lately carried, as with TCP's
//! congestion window. More would only queue, where it delays probes, fresh events and a shutdown.

use std::time::{Duration, Instant};

/// The limit is what was acknowledged in this period and the one before. What was sent before those
/// no longer counts against it, so messages that never get an answer keep no others waiting.
const PERIOD: Duration = Duration::from_secs(1);
/// The limit on a link that nothing is known of.
const LEAST_BYTES: usize = 1 << 20;
/// What a message's envelope adds to it.
const OVERHEAD: usize = 256;
/// One large message that gets no answer must not use up the limit alone.
const MOST_FOR_A_MESSAGE: usize = LEAST_BYTES / 8;

/// What one send counts for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    bytes: usize,
    period: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Period {
    unanswered: usize,
    acknowledged: usize,
}

#[derive(Debug)]
pub(super) struct Flight {
    /// How many sends have no answer yet.
    pub sends: usize,
    /// This period, and the one before.
    periods: [Period; 2],
    period: u64,
    pub period_ends: Instant,
}

impl Flight {
    pub fn new(now: Instant) -> Self {
        Self { sends: 0, periods: Default::default(), period: 0, period_ends: now + PERIOD }
    }

    /// What a message of this size counts for.
    pub fn weight(size: usize) -> usize {
        size.saturating_add(OVERHEAD).min(MOST_FOR_A_MESSAGE)
    }

    /// The weight that may be sent now. The last message may run over.
    pub fn room(&mut self, now: Instant) -> usize {
        if now >= self.period_ends {
            self.periods = [Period::default(), self.periods[0]];
            self.period += 1;
            self.period_ends = now + PERIOD;
        }
        let [this, last] = self.periods;
        let limit = LEAST_BYTES.max(this.acknowledged + last.acknowledged);
        limit.saturating_sub(this.unanswered + last.unanswered)
    }

    pub fn send(&mut self, weight: usize) -> Load {
        self.sends += 1;
        self.periods[0].unanswered += weight;
        Load { bytes: weight, period: self.period }
    }

    pub fn answered(&mut self, load: Load, is_acknowledged: bool) {
        self.sends -= 1;
        if let Some(period) = self.periods.get_mut((self.period - load.period) as usize) {
            period.unanswered -= load.bytes;
        }
        if is_acknowledged {
            self.periods[0].acknowledged += load.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_frees_the_room_of_its_own_send() {
        let start = Instant::now();
        let mut flight = Flight::new(start);
        flight.room(start + PERIOD);
        let [first, _] = [1000, 3000].map(|weight| flight.send(weight));
        flight.answered(first, false);
        assert_eq!(flight.room(start + PERIOD), LEAST_BYTES - 3000);
    }
}
