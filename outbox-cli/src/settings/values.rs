//! The kinds of value that several settings share.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

/// Reads `7d`, `7 days`, `1h 30m` or `0`.
pub fn duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text.trim())
        .map_err(|_| anyhow!("write a number and a unit, such as 500ms, 30s, 12h or 7 days"))
}

/// Reads `KEY=VALUE`.
pub fn pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// The URL that `--NAME` gives, or that is in the file `--NAME-file`.
pub fn url(name: &str, url: Option<&str>, file: Option<&Path>) -> Result<String> {
    match (url, file) {
        (Some(url), _) => Ok(url.trim().into()),
        (None, Some(file)) => {
            Ok(read_text(file).with_context(|| format!("cannot read --{name}-file"))?.trim().into())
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
