//! From a row to an event. Plain SQL can write nearly anything, so each row stands or falls alone.

use std::collections::BTreeMap;

use outbox_core::limits::{MAX_HEADER_BYTES, MAX_PAYLOAD_BYTES};
use outbox_core::store::{Failures, Fetched};
use outbox_core::{Envelope, InvalidEvent, Payload, Timestamp};

use crate::driver::{Row, Value};

/// Larger rows are never read into memory. JSON may spell a header's byte with six.
pub(super) const MOST_BYTES: usize = MAX_PAYLOAD_BYTES + 6 * MAX_HEADER_BYTES;

/// Headers within the limit are shorter than this as JSON, however they are spelled.
const MOST_HEADER_JSON: usize = 16 * MAX_HEADER_BYTES;

/// The start of the year 2000.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

/// How many columns the fragment `event` in `fetch.sql` has.
pub(super) const EVENT_WIDTH: usize = 17;

/// Reads the fragment `event` in `fetch.sql`, and for a held row the `attempts` and `rejections` after them.
pub(super) fn decode(row: &mut Row, held: bool) -> Fetched {
    let mut columns = Columns { values: row.values.iter_mut(), defect: None };
    let row = columns.int("id").unwrap_or_default();
    let size = columns.int("size_bytes").unwrap_or_default();
    let mut envelope = Envelope {
        id: columns.text("event_id").unwrap_or_default().into(),
        aggregate_type: columns.text("aggregate_type").unwrap_or_default(),
        aggregate_id: columns.text("aggregate_id").unwrap_or_default(),
        event_type: columns.text("event_type").unwrap_or_default(),
        content_type: columns.text("content_type"),
        correlation_id: columns.text("correlation_id"),
        causation_id: columns.text("causation_id"),
        destination: columns.text("destination"),
        key: columns.text("message_key"),
        schema_version: columns.int("schema_version"),
        aggregate_version: columns.int("aggregate_version"),
        created_at: columns.time(),
        headers: columns.headers(),
        payload: Payload::None,
    };
    envelope.payload = columns.payload();
    let mut failures = Failures::default();
    if held {
        failures.attempts = columns.int("attempts").unwrap_or_default();
        failures.rejections = columns.int("rejections").unwrap_or_default();
    }
    let too_large = (size > MOST_BYTES).then(|| InvalidEvent::too_large(size));
    let defect = too_large.or(columns.defect).or_else(|| envelope.validate().err());
    Fetched { row, envelope, defect, size, failures, held }
}

struct Columns<'a> {
    values: std::slice::IterMut<'a, Value>,
    defect: Option<InvalidEvent>,
}

impl Columns<'_> {
    #[cold]
    fn fault(&mut self, problem: &str) {
        let advice = "correct the row and retry it, or discard it";
        self.defect.get_or_insert_with(|| InvalidEvent::new(format!("{problem}; {advice}")));
    }

    fn bytes(&mut self) -> Option<Vec<u8>> {
        match self.values.next()? {
            Value::Null => None,
            Value::Int(value) => Some(value.to_string().into_bytes()),
            Value::Bytes(bytes) => Some(std::mem::take(bytes)),
        }
    }

    fn text(&mut self, column: &str) -> Option<String> {
        Some(String::from_utf8(self.bytes()?).unwrap_or_else(|error| {
            self.fault(&format!("{column} is not UTF-8"));
            String::from_utf8_lossy(error.as_bytes()).into_owned()
        }))
    }

    fn int<T: TryFrom<i64>>(&mut self, column: &str) -> Option<T> {
        let value = match self.values.next()? {
            Value::Null => return None,
            Value::Int(value) => T::try_from(*value).ok(),
            Value::Bytes(_) => None,
        };
        if value.is_none() {
            self.fault(&format!("{column} is not an integer in range"));
        }
        value
    }

    fn time(&mut self) -> Timestamp {
        if let [Value::Bytes(bytes), ..] = self.values.as_slice()
            && let Ok(bytes) = bytes.as_slice().try_into()
        {
            self.values.next();
            return Timestamp::from_micros(
                i64::from_be_bytes(bytes).saturating_add(POSTGRES_EPOCH),
            );
        }
        Timestamp::from_micros(self.int("created_at").unwrap_or_else(|| {
            self.fault("created_at or deliver_at is not a time");
            0
        }))
    }

    fn headers(&mut self) -> Vec<(String, String)> {
        let Some(json) = self.bytes() else { return Vec::new() };
        // Parsed, millions of short names would take twenty times their size.
        if json.len() > MOST_HEADER_JSON {
            self.fault(&format!("the headers are far over the limit of {MAX_HEADER_BYTES} bytes"));
            return Vec::new();
        }
        // A null value is how `json_build_object` leaves a header out.
        type Headers = Option<BTreeMap<String, Option<String>>>;
        let headers = serde_json::from_slice::<Headers>(&json).unwrap_or_else(|_| {
            self.fault("headers is not a JSON object of strings");
            None
        });
        headers.into_iter().flatten().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    fn payload(&mut self) -> Payload {
        match (self.text("payload"), self.bytes()) {
            (None, None) => Payload::None,
            (Some(json), None) => Payload::Json(json),
            (None, Some(bytes)) => Payload::Bytes(bytes),
            (Some(_), Some(_)) => {
                self.fault("payload and payload_bytes are both set");
                Payload::None
            }
        }
    }
}
