//! Asking JetStream for a single message.

use std::time::{SystemTime, UNIX_EPOCH};

use async_nats::jetstream::ErrorCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use outbox_core::Incoming;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::api::{Api, Failure};
use crate::wire;

/// A message as the API returns it.
#[derive(Deserialize)]
pub(crate) struct StoredMessage {
    subject: String,
    pub seq: u64,
    /// When the server stored it, in nanoseconds since the Unix epoch.
    #[serde(deserialize_with = "nanoseconds")]
    pub time: u64,
    #[serde(default, deserialize_with = "base64")]
    hdrs: Vec<u8>,
    #[serde(default, deserialize_with = "base64")]
    pub data: Vec<u8>,
}

impl StoredMessage {
    pub async fn get(api: &Api, stream: &str, query: Value) -> Result<Option<Self>, Failure> {
        #[derive(Deserialize)]
        struct Found {
            message: StoredMessage,
        }
        match api.call::<Found>(&format!("STREAM.MSG.GET.{stream}"), query).await {
            Err(failure) if failure.is(ErrorCode::NO_MESSAGE_FOUND) => Ok(None),
            found => Ok(Some(found?.message)),
        }
    }

    /// Decodes it. A malformed header line is skipped.
    pub fn decode(self) -> Incoming {
        let lines = self.hdrs.split(|byte| *byte == b'\n').skip(1);
        let lines: Vec<_> = lines.map(|line| Incoming::text(line.trim_ascii())).collect();
        let headers = lines.iter().filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, value)| (name, value.trim()));
        wire::incoming(&self.subject, headers, self.data)
    }
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(Error::custom)
}

fn nanoseconds<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let time: SystemTime =
        humantime::parse_rfc3339(&String::deserialize(from)?).map_err(Error::custom)?;
    let since_epoch = time.duration_since(UNIX_EPOCH).map_err(Error::custom)?;
    since_epoch.as_nanos().try_into().map_err(Error::custom)
}
