use std::collections::BTreeMap;
use std::fmt;

use outbox_core::Event;
use serde::de::DeserializeOwned;

use crate::metadata::version;
use crate::{Failure, Received};

type Decode<E> = Box<dyn Fn(&[u8]) -> Result<E, Failure> + Send + Sync>;

/// How to read each schema version of an event. A message with no version is version 1. One with
/// an unknown version, or that cannot be read, is parked.
#[must_use]
pub struct Decoders<E>(BTreeMap<i64, Decode<E>>);

impl<E: Event + 'static> Decoders<E> {
    /// Knows no version yet.
    pub fn none() -> Self {
        Self(BTreeMap::new())
    }

    /// Reads [`Event::SCHEMA_VERSION`] as JSON.
    pub fn json() -> Self
    where
        E: DeserializeOwned,
    {
        Self::none().version(E::SCHEMA_VERSION.unwrap_or(1), from_json)
    }

    /// Reads `version` as the JSON of `Old`, and converts it.
    pub fn upgrade<Old: DeserializeOwned>(
        self,
        version: i32,
        convert: impl Fn(Old) -> E + Send + Sync + 'static,
    ) -> Self {
        self.version(version, move |body| from_json(body).map(&convert))
    }

    /// Reads `version` with `decode`, for Avro or protobuf, say.
    pub fn version(
        mut self,
        version: i32,
        decode: impl Fn(&[u8]) -> Result<E, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.0.insert(version.into(), Box::new(decode));
        self
    }

    pub(crate) fn decode(&self, received: &Received) -> Result<E, Failure> {
        let text = received.metadata().schema_version.as_deref();
        let version = version("schema version", text)?.unwrap_or(1);
        let decode = self.0.get(&version).ok_or_else(|| {
            Failure::permanent(format!(
                "{} has schema version {version}, and this consumer reads {:?}; add a decoder for it",
                E::TYPE,
                self.0.keys()
            ))
        })?;
        let body = received.delivery.event().body.as_bytes();
        // The same bytes would fail in the same way again.
        decode(body).map_err(|failure| Failure::permanent(failure.0.why))
    }
}

/// Most of serde's messages quote the payload, so only the position is kept.
fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    // An event with no payload fits a unit struct.
    serde_json::from_slice(if body.is_empty() { b"null" } else { body }).map_err(|error| {
        let (text, line, column) = (error.to_string(), error.line(), error.column());
        let problem = match error.is_data() {
            true if text.starts_with("missing field") => text,
            true => format!("an unexpected value at line {line} column {column}"),
            false => format!("invalid JSON at line {line} column {column}"),
        };
        let wanted = std::any::type_name::<T>();
        Failure::permanent(format!("the body cannot be read as {wanted}: {problem}"))
    })
}

impl<E> fmt::Debug for Decoders<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decoders").field(&self.0.keys()).finish()
    }
}
