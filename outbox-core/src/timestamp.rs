use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A point in time between the years 1 and 9999, in microseconds. It displays as RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

impl Timestamp {
    const MIN: i64 = -719_162 * DAY;
    const MAX: i64 = 2_932_897 * DAY - 1;

    /// The time that many microseconds after the Unix epoch, or the nearest one in range.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(Self::MIN, Self::MAX))
    }

    /// Microseconds since the Unix epoch.
    pub fn as_micros(self) -> i64 {
        self.0
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let micros = |span: Duration| i64::try_from(span.as_micros()).unwrap_or(i64::MAX);
        Self::from_micros(match time.duration_since(UNIX_EPOCH) {
            Ok(after) => micros(after),
            Err(before) => -micros(before.duration()),
        })
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (year, month, day) = calendar_date(self.0.div_euclid(DAY));
        let micros = self.0.rem_euclid(DAY);
        let seconds = micros / SECOND;
        // Filled in by hand because this runs once for every event published.
        let mut text = *b"0000-00-00T00:00:00.000000Z";
        for (digits, mut value) in [
            (0..4, year),
            (5..7, month),
            (8..10, day),
            (11..13, seconds / 3600),
            (14..16, seconds / 60 % 60),
            (17..19, seconds % 60),
            (20..26, micros % SECOND),
        ] {
            for digit in text[digits].iter_mut().rev() {
                *digit += (value % 10) as u8;
                value /= 10;
            }
        }
        f.pad(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

/// Year, month and day. Years are counted from March, so that the leap day comes last.
fn calendar_date(days_since_epoch: i64) -> (i64, i64, i64) {
    let days = days_since_epoch + 719_468;
    let (century, day_of_century) = ((4 * days + 3) / 146_097, (4 * days + 3) % 146_097 / 4);
    let quarter_days = 4 * day_of_century + 3;
    let (year, day_of_year) = (100 * century + quarter_days / 1461, quarter_days % 1461 / 4);
    let fifth_days = 5 * day_of_year + 461;
    let (month, day) = (fifth_days / 153, fifth_days % 153 / 5 + 1);
    if month > 12 { (year + 1, month - 12, day) } else { (year, month, day) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn displays_as_rfc_3339_across_the_whole_range() {
        for (micros, text) in [
            (0, "1970-01-01T00:00:00.000000Z"),
            (-1, "1969-12-31T23:59:59.999999Z"),
            (951_782_400_000_001, "2000-02-29T00:00:00.000001Z"),
            (1_709_251_199_123_456, "2024-02-29T23:59:59.123456Z"),
            (4_107_542_400_000_000, "2100-03-01T00:00:00.000000Z"),
            (i64::MIN, "0001-01-01T00:00:00.000000Z"),
            (i64::MAX, "9999-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(Timestamp::from_micros(micros).to_string(), text);
        }
    }
}
