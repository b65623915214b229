//! Numbers of events, which are estimated where counting would take long.

use std::fmt;

/// No query counts more rows than this. Beyond it, a number is an estimate.
pub(super) const MOST_ROWS_COUNTED: u64 = 20_000;

/// A number of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// The number.
    pub value: u64,
    /// There were too many to count quickly, so `value` is not exact.
    pub estimated: bool,
}

impl Count {
    pub(super) fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, estimated: self.estimated || other.estimated }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        let estimated = self.estimated || other.estimated;
        Self { value: self.value.saturating_sub(other.value), estimated }
    }
}

/// An estimate starts with `~`.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}{}", if self.estimated { "~" } else { "" }, self.value))
    }
}
