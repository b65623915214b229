//! A group's record in a key-value bucket: who is reading, and how far the group has finished.
//!
//! Every write names the revision it replaces. So a member that was paused finds out that it has
//! been replaced, and cannot move the position back.

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use outbox_core::BrokerError::{self, Unavailable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::progress::Progress;
use crate::api::{Acknowledgement, Api, Failure};
use crate::provision::create_stream;
use crate::stored::StoredMessage;

pub(crate) const BUCKET_STREAM: &str = "KV_outbox_groups";
const BUCKET_SUBJECT: &str = "$KV.outbox_groups";
/// For an account that requires a limit. It is room for thousands of groups.
const BUCKET_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, Deserialize, Serialize)]
pub(super) struct Record {
    /// The member that is reading, if any.
    pub reader: Option<String>,
    pub stream: String,
    #[serde(flatten)]
    pub progress: Progress,
}

pub(super) struct Group {
    key: String,
    /// For the bucket, if this member creates it.
    replicas: Option<u8>,
}

impl Group {
    /// A position means nothing under another filter, so the filter is part of the key.
    pub fn new(name: &str, filter: &str, replicas: Option<u8>) -> Self {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        let tokens = [name].into_iter().chain(filter.split('.'));
        let key: Vec<_> =
            tokens.map(|token| utf8_percent_encode(token, ESCAPED).to_string()).collect();
        Self { key: key.join(".").replace('%', "="), replicas }
    }

    fn subject(&self) -> String {
        format!("{BUCKET_SUBJECT}.{}", self.key)
    }

    /// The record and its revision. One that was deleted reads as a new one, and so does one that
    /// is missing, whose revision is 0.
    pub async fn read(&self, api: &Api) -> Result<(Record, u64), BrokerError> {
        match StoredMessage::get(api, BUCKET_STREAM, json!({ "last_by_subj": self.subject() }))
            .await
        {
            Ok(Some(found)) if found.data.is_empty() => Ok((Record::default(), found.seq)),
            Ok(Some(found)) => match serde_json::from_slice(&found.data) {
                Ok(record) => Ok((record, found.seq)),
                Err(_) => Err(Unavailable(format!(
                    "the group's record is damaged; put it back, or read everything again with \
                     `nats kv del outbox_groups {}`",
                    self.key
                ))),
            },
            Ok(None) => Ok((Record::default(), 0)),
            Err(failure) if failure.is(ErrorCode::STREAM_NOT_FOUND) => {
                match self.create_bucket(api).await {
                    // Another member may have been quicker.
                    Err(failure) if !failure.is(ErrorCode::STREAM_NAME_EXIST) => {
                        Err(failure.into())
                    }
                    _ => Ok((Record::default(), 0)),
                }
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn create_bucket(&self, api: &Api) -> Result<(), Failure> {
        let mut bucket = json!({
            "subjects": [format!("{BUCKET_SUBJECT}.>")],
            "max_msgs_per_subject": 1,
            "allow_rollup_hdrs": true,
            "deny_delete": true,
        });
        // A limit is reserved from the account's storage, so the bucket has one only if it must.
        match create_stream(api, BUCKET_STREAM, self.replicas, bucket.clone()).await {
            Err(failure) if failure.is(ErrorCode::STREAM_MAX_BYTES_REQUIRED) => {
                bucket["max_bytes"] = BUCKET_BYTES.into();
                create_stream(api, BUCKET_STREAM, self.replicas, bucket).await
            }
            created => created,
        }
    }

    /// Returns the new revision, or `None` if the record is no longer at `revision`.
    pub async fn replace(
        &self,
        api: &Api,
        revision: u64,
        record: &Record,
    ) -> Result<Option<u64>, Failure> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, revision.to_string());
        let answer =
            api.request(api.key_subject(&self.subject()), headers, json!(record).to_string());
        match Acknowledgement::read(&answer.await?) {
            Err(failure) if is_conflict(&failure) => Ok(None),
            stored => Ok(Some(stored?.seq)),
        }
    }
}

/// A cluster uses the second code while the write that won is still being replicated.
fn is_conflict(failure: &Failure) -> bool {
    failure.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE)
        || failure.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
}
