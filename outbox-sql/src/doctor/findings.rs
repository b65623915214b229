//! What the checks share in turning an answer into findings.

use outbox_core::Finding;

use crate::Error;
use crate::driver::DbErrorKind;

/// The findings, or if there are none, one that says all is well.
pub(super) fn or_ok(
    findings: Vec<Finding>,
    check: &'static str,
    seen: impl Into<String>,
) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding::ok(check, seen)] } else { findings }
}

/// Whether the database refused because this role lacks a right.
pub(super) fn is_denied(error: &Error) -> bool {
    matches!(error, Error::Database(cause) if cause.kind() == DbErrorKind::Denied)
}
