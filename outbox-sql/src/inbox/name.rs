//! Any text as a short ASCII name that stands for that text alone.

use std::fmt::{self, Write};

use outbox_core::inbox::{Aggregate, AggregateKey};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'/').remove(b'@');

/// A marker's three names fit in one index entry on every database.
const LONGEST: usize = 255;
const DIGEST_LENGTH: usize = 1 + 64;

/// It displays as an SQL literal. It has no quote, backslash, question mark, space or NUL, so no
/// collation or escaping mode can confuse two names, and a statement needs no round trip to prepare.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name(String);

impl Name {
    pub fn of(text: &str) -> Self {
        Self::shortened(utf8_percent_encode(text, ESCAPED).to_string())
    }

    pub fn of_aggregate(Aggregate { source, kind, id }: Aggregate<'_>) -> Self {
        let [source, kind, id] = [source, kind, id].map(|part| utf8_percent_encode(part, ESCAPED));
        Self::shortened(format!("{source},{kind},{id}"))
    }

    /// A name that was read from a table. Any character that no name has is escaped, so that an
    /// altered row cannot inject SQL.
    pub fn stored(name: &str) -> Self {
        const UNEXPECTED: &AsciiSet = &ESCAPED.remove(b'%').remove(b',').remove(b'#');
        Self(utf8_percent_encode(name, UNEXPECTED).to_string())
    }

    pub fn of_key(key: &AggregateKey) -> Self {
        Self::stored(&key.0)
    }

    /// A key that no aggregate has, because only here can a name get a `!`.
    pub fn reserved(word: &str) -> Self {
        Self(format!("!{word}"))
    }

    /// Cuts a long name short, and appends `#` and its digest. No other name has a `#`, so the result
    /// cannot equal the name of a shorter text.
    fn shortened(mut name: String) -> Self {
        if name.len() > LONGEST {
            let digest = Sha256::digest(&name);
            name.truncate(LONGEST - DIGEST_LENGTH);
            name.push('#');
            for byte in digest {
                let _ = write!(name, "{byte:02x}");
            }
        }
        Self(name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_key(self) -> AggregateKey {
        AggregateKey(self.0)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_str() {
            // Under MariaDB's `EMPTY_STRING_IS_NULL`, `''` is a null.
            "" => f.write_str("substr('-', 2)"),
            name => write!(f, "'{name}'"),
        }
    }
}

/// The text behind a stored name; of a long one, its start and its digest.
pub(super) fn readable(name: &str) -> String {
    percent_decode_str(name).decode_utf8_lossy().into_owned()
}
