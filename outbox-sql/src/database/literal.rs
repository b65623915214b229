//! Users' text in a statement that takes no parameters.

use std::fmt::Write;

use crate::Dialect;

/// Text for a statement that takes no parameters, as a snapshot's do not. It is spelled in hex, so
/// nothing in it can be read as SQL under any server setting.
pub(crate) fn text_literal(dialect: Dialect, text: &str) -> String {
    let mut hex = String::with_capacity(2 * text.len());
    for byte in text.bytes() {
        let _ = write!(hex, "{byte:02x}");
    }
    match dialect {
        // As a subquery it is decoded once, and not for each row.
        Dialect::Postgres => format!("(SELECT convert_from(decode('{hex}', 'hex'), 'UTF8'))"),
        Dialect::MySql => format!("_utf8mb4 x'{hex}'"),
        Dialect::Sqlite => format!("CAST(x'{hex}' AS TEXT)"),
    }
}
