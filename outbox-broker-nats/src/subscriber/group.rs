//! A group's record in a key-value bucket: who is reading, and how far the group has finished.
//!
//! Every write names the revision it replaces. So a member that was paused finds out that it has
//! been replaced, and cannot move the position back.

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::ErrorCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ledger::Position;
use super::stored::Stored;
use crate::api::{Api, Failure, stored_at};

const BUCKET_STREAM: &str = "KV_outbox_groups";
const BUCKET_SUBJECT: &str = "$KV.outbox_groups";

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Record {
    /// The member that is reading, if any.
    pub reader: Option<String>,
    pub stream: String,
    pub finished: Position,
}

pub(super) struct Group {
    subject: String,
}

impl Group {
    /// A position means nothing under another filter, so the filter is part of the key.
    pub fn new(name: &str, filter: &str) -> Self {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
        let tokens = [name].into_iter().chain(filter.split('.'));
        let key: Vec<_> =
            tokens.map(|token| utf8_percent_encode(token, ESCAPED).to_string()).collect();
        Self { subject: format!("{BUCKET_SUBJECT}.{}", key.join(".").replace('%', "=")) }
    }

    /// The record and its revision. A record that is missing or was deleted reads as a new one.
    pub async fn read(&self, api: &Api) -> Result<(Record, u64), Failure> {
        match Stored::get(api, BUCKET_STREAM, json!({ "last_by_subj": self.subject })).await {
            Ok(Some(found)) if found.data.is_empty() => Ok((Record::default(), found.seq)),
            Ok(Some(found)) => {
                Ok((serde_json::from_slice(&found.data).or(Err(Failure::Unreadable))?, found.seq))
            }
            Ok(None) => Ok((Record::default(), 0)),
            Err(failure) if failure.is(ErrorCode::STREAM_NOT_FOUND) => {
                let bucket = json!({
                    "subjects": [format!("{BUCKET_SUBJECT}.>")],
                    "max_msgs_per_subject": 1,
                    "allow_rollup_hdrs": true,
                    "deny_delete": true,
                });
                match api.create_stream(BUCKET_STREAM, bucket).await {
                    // Another member may have been quicker.
                    Err(failure) if !failure.is(ErrorCode::STREAM_NAME_EXIST) => Err(failure),
                    _ => Ok((Record::default(), 0)),
                }
            }
            Err(failure) => Err(failure),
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
            api.request(api.key_subject(&self.subject), headers, json!(record).to_string());
        match stored_at(&answer.await?) {
            Err(failure) if is_conflict(&failure) => Ok(None),
            stored => stored.map(Some),
        }
    }
}

/// A cluster uses the second code while the write that won is still being replicated.
fn is_conflict(failure: &Failure) -> bool {
    failure.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE)
        || failure.is(ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
}
