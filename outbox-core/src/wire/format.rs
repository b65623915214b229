use std::borrow::Cow;
use std::fmt;

use crate::envelope::Envelope;

/// Reads one attribute from an event and its outbox's source.
pub(super) type Attribute = for<'a> fn(&'a Envelope, &'a str) -> Option<Cow<'a, str>>;

/// What a wire format sends beside an event's key, headers and body.
pub(super) struct Format {
    pub name: &'static str,
    pub content_type: fn(&Envelope) -> Option<&str>,
    pub attributes: &'static [(&'static str, Attribute)],
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for Format {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Format {}
