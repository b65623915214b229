//! SQLite URLs.

use std::path::PathBuf;

use super::{Result, refuse, syntax};

/// They set up another client's connections, not the file.
const HARMLESS: &[&str] = &["cache", "fk", "foreignkeys", "journal", "journalmode", "txlock"];

/// What a SQLite URL asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SqliteUrl {
    /// The database.
    pub file: PathBuf,
    /// From `mode=rwc`: a missing file is created.
    pub create: bool,
    /// From `mode=ro`.
    pub read_only: bool,
}

impl SqliteUrl {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let text = text.strip_prefix("//").unwrap_or(text);
        let (file, query) = text.split_once('?').unwrap_or((text, ""));
        let (file, mut parameters) = (syntax::decode(file)?, syntax::query(query)?);
        // SQLite would read the rest as a URL of its own, with parameters that we have not seen.
        if file.starts_with("file:") {
            return refuse("it has two schemes; use sqlite://FILE");
        }
        if file.is_empty() || file.ends_with(":memory:") || parameters.get("mode") == Some("memory")
        {
            return refuse("it names no file that a writer could share; use sqlite://FILE");
        }
        let modes = [("rw", (false, false)), ("rwc", (true, false)), ("ro", (false, true))];
        let (create, read_only) = parameters.choice("mode", &modes)?.unwrap_or_default();
        // SQLite does not look for changes to an immutable file, so new events would go unseen.
        parameters.allow("immutable", &["0", "false"])?;
        parameters.finish(HARMLESS)?;
        Ok(Self { file: file.into(), create, read_only })
    }
}
