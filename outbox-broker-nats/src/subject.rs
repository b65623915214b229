//! Which subjects are safe to put on the wire.

/// Half of the server's default `max_control_line`, beyond which it closes the connection.
const MAX_BYTES: usize = 2048;

/// Checks a subject to publish to. The error completes "the subject …".
pub(crate) fn check(subject: &str) -> Result<(), &'static str> {
    check_filter(subject)?;
    if subject.split('.').any(|token| matches!(token, "*" | ">")) {
        return Err("has a wildcard");
    }
    Ok(())
}

/// Checks a subject to read from, which may have wildcards.
pub(crate) fn check_filter(subject: &str) -> Result<(), &'static str> {
    if subject.len() > MAX_BYTES {
        Err("is longer than 2,048 bytes")
    } else if subject.starts_with('$') {
        // Otherwise a writer could have the relay call `$JS.API.STREAM.DELETE` for it.
        Err("starts with `$`, which NATS keeps for itself")
    } else if subject.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Err("has a space or a control character")
    } else if subject.split('.').any(str::is_empty) {
        Err("has an empty part")
    } else if subject.starts_with(">.") || subject.contains(".>.") {
        Err("has `>` before its end")
    } else {
        Ok(())
    }
}
