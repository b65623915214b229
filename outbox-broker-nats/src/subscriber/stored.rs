//! Asking JetStream about a stream, and for single messages in it.

use async_nats::jetstream::ErrorCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use outbox_core::Incoming;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::ledger::{Position, Stream, nanoseconds};
use crate::api::{Api, Failure};
use crate::wire;

/// The one stream that stores `filter`.
pub(super) async fn find_stream(api: &Api, filter: &str) -> Result<Stream, BrokerError> {
    #[derive(Deserialize)]
    struct Info {
        #[serde(deserialize_with = "nanoseconds")]
        created: u64,
        config: Value,
        state: State,
    }
    #[derive(Deserialize)]
    struct State {
        last_seq: u64,
    }
    let name = match &api.streams_for(filter).await?[..] {
        [name] => name.clone(),
        [] => {
            return Err(Unavailable(format!(
                "no JetStream stream stores {filter:?} yet; create one, or run the relay with --provision"
            )));
        }
        names => {
            return Err(Misconfigured(format!(
                "{filter:?} spans the streams {}; subscribe to each separately",
                names.join(", ")
            )));
        }
    };
    let info: Info = api.call(&format!("STREAM.INFO.{name}"), Value::Null).await?;
    if info.config["retention"] != "limits" {
        return Err(Misconfigured(format!(
            "the stream {name} has {} retention, and would drop messages before they are \
             handled; use a stream with limits retention",
            info.config["retention"]
        )));
    }
    Ok(Stream { name, created: info.created, last_sequence: info.state.last_seq })
}

/// A message as the API returns it.
#[derive(Deserialize)]
pub(super) struct Stored {
    subject: String,
    pub seq: u64,
    #[serde(deserialize_with = "nanoseconds")]
    time: u64,
    #[serde(default, deserialize_with = "base64")]
    hdrs: Vec<u8>,
    #[serde(default, deserialize_with = "base64")]
    pub data: Vec<u8>,
}

impl Stored {
    pub async fn get(api: &Api, stream: &str, query: Value) -> Result<Option<Self>, Failure> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        match api.call::<Found>(&format!("STREAM.MSG.GET.{stream}"), query).await {
            Err(failure) if failure.is(ErrorCode::NO_MESSAGE_FOUND) => Ok(None),
            found => Ok(Some(found?.message)),
        }
    }

    /// Makes what it can of any header block, however malformed.
    pub fn read(self) -> (Position, Incoming) {
        let lines = self.hdrs.split(|byte| *byte == b'\n').skip(1);
        let lines: Vec<_> = lines.map(|line| Incoming::text(line.trim_ascii())).collect();
        let headers = lines.iter().filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, value)| (name, value.trim()));
        let position = Position { sequence: self.seq, time: self.time };
        (position, wire::incoming(&self.subject, headers, self.data))
    }
}

fn base64<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(from)?).map_err(serde::de::Error::custom)
}
