/// What one check of a database or a broker found. Its text quotes no secret or payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was checked, such as `grants` or `durability`.
    pub check: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was seen, and what follows from it.
    pub seen: String,
    /// What to do about it. Only a finding that is [`Severity::Ok`] has none.
    pub fix: Option<String>,
}

/// How much a [`Finding`] matters, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing needs doing.
    Ok,
    /// A risk that may have been chosen, or something that could not be checked.
    Warning,
    /// Events are not being delivered, or a guarantee does not hold.
    Problem,
}

impl Finding {
    /// A check that passed.
    pub fn ok(check: &'static str, seen: impl Into<String>) -> Self {
        Self { check, severity: Severity::Ok, seen: seen.into(), fix: None }
    }

    /// A [`Severity::Warning`].
    pub fn warning(check: &'static str, seen: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, severity: Severity::Warning, seen: seen.into(), fix: Some(fix.into()) }
    }

    /// A [`Severity::Problem`].
    pub fn problem(check: &'static str, seen: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, ..Self::warning(check, seen, fix) }
    }
}
