//! The kinds of value that several settings share.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::tz::Offset;
use outbox_core::Timestamp;

/// Reads `7d`, `7 days`, `1h 30m` or `0`.
pub fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text.trim())
        .map_err(|_| anyhow!("write a number and a unit, such as 500ms, 30s, 12h or 7 days"))
}

/// A default for [`duration`] to read.
pub fn shown(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Reads a time with an offset, a date or time in UTC, or a span before now.
pub fn time(text: &str) -> Result<Timestamp> {
    let text = text.trim();
    // jiff would pass over the zone in brackets, and the time would be taken for UTC.
    ensure!(
        !text.contains('[') || text.parse::<jiff::Timestamp>().is_ok(),
        "write the zone as an offset, as in 2026-03-01T14:00:00+01:00"
    );
    let in_utc = || Offset::UTC.to_timestamp(text.trim_end_matches(" UTC").parse().ok()?).ok();
    if let Some(time) = text.parse::<jiff::Timestamp>().ok().or_else(in_utc) {
        return Ok(Timestamp::from_micros(time.as_microsecond()));
    }
    let ago = duration(text.trim_end_matches("ago"))
        .ok()
        .context("write a time such as 2026-03-01, 2026-03-01T14:00:00+01:00 or \"2h ago\"")?;
    Ok(SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH).into())
}

/// Reads `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Reads the event type that a route or a policy is for. A pattern would silently match nothing.
pub fn event_type(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "it names no event type");
    ensure!(!text.contains('*'), "an event type is matched exactly, so name each one without `*`");
    Ok(text.into())
}

/// The URL that `--NAME` gives, or that is in the file `--NAME-file`.
pub fn url(name: &str, url: Option<&str>, file: Option<&Path>) -> Result<String> {
    match (url, file) {
        (Some(url), _) => Ok(url.trim().into()),
        (None, Some(file)) => {
            let text = read_text(file).with_context(|| format!("cannot read --{name}-file"))?;
            ensure!(!text.trim().is_empty(), "--{name}-file is empty; put the URL in it");
            Ok(text.trim().into())
        }
        (None, None) => bail!(
            "no {name} is named; pass --{name} URL, or set OUTBOX_{} or `{name}` in outbox.toml",
            name.to_uppercase()
        ),
    }
}

/// A file's text, less any byte-order mark. The error leaves out the path, which may be a secret
/// that was given in its place.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(std::fs::read(path)?).ok().context("save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
