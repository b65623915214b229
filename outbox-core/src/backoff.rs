//! How long the relay and the consumer loop wait before they try again.

use std::time::Duration;

/// Exponential backoff with jitter: each wait is from half to all of its full length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The full wait after the first failure. It doubles with each further one.
    pub first: Duration,
    /// The limit of the full wait.
    pub longest: Duration,
}

impl Backoff {
    /// The wait after the `failures`-th failure. Any `random` number sets the jitter.
    pub fn delay(self, failures: u32, random: u64) -> Duration {
        let doublings = failures.saturating_sub(1);
        let full = self.first.saturating_mul(2u32.saturating_pow(doublings));
        jittered(full.min(self.longest), random)
    }

    /// The wait after so many failures that it has stopped growing.
    pub fn longest_delay(self, random: u64) -> Duration {
        jittered(self.longest, random)
    }
}

/// From 17/32 to 32/32 of `full`. Few distinct values let a store hold many events with one
/// statement.
fn jittered(full: Duration, random: u64) -> Duration {
    full / 32 * (17 + (random % 16) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_doubles_up_to_the_limit_and_jitter_takes_off_less_than_half() {
        let millis = Duration::from_millis;
        let backoff = Backoff { first: millis(32), longest: millis(320) };
        let full = [1, 2, 4, 5, u32::MAX].map(|failures| backoff.delay(failures, 15));
        assert_eq!(full, [32, 64, 256, 320, 320].map(millis));
        assert_eq!([0, 1, 16].map(|random| backoff.delay(1, random)), [17, 18, 17].map(millis));
        assert_eq!(backoff.longest_delay(0), millis(170));
    }
}
