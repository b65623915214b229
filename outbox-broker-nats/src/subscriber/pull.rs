//! Reading a stream in order through a temporary consumer.

use std::time::Duration;

use async_nats::{HeaderMap, Message, StatusCode};
use futures_util::StreamExt;
use outbox_core::BrokerError::{self, Unavailable};
use outbox_core::Incoming;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::progress::{Position, read_reply};
use crate::api::Api;
use crate::waiting::ANSWER_TIMEOUT;
use crate::wire;

const BATCH_MESSAGES: usize = 512;
const BATCH_BYTES: usize = 8 << 20;
const PULL_EXPIRY: Duration = Duration::from_secs(3);
/// The server removes the consumer once nobody has pulled for this long.
const CONSUMER_EXPIRY: Duration = Duration::from_secs(30);

pub(super) struct Puller<'a> {
    api: &'a Api,
    subject: String,
    inbox: String,
    messages: async_nats::Subscriber,
    batch: usize,
    /// How many pulls were sent. Each has a reply subject of its own.
    pulls: u64,
    /// How many messages the latest pull may still bring.
    expected: usize,
    /// How many messages the consumer has delivered.
    delivered: u64,
}

impl<'a> Puller<'a> {
    pub async fn start(
        api: &'a Api,
        stream: &str,
        filter: &str,
        after: Position,
    ) -> Result<Self, BrokerError> {
        #[derive(Deserialize)]
        struct Created {
            name: String,
            config: Limits,
        }
        #[derive(Deserialize)]
        struct Limits {
            /// The server's `max_request_batch`. It refuses a larger pull.
            max_batch: Option<usize>,
        }
        let config = json!({
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after.sequence + 1,
            "filter_subject": filter,
            "ack_policy": "none",
            "inactive_threshold": CONSUMER_EXPIRY.as_nanos(),
            "mem_storage": true,
            "num_replicas": 1,
        });
        let request = json!({ "stream_name": stream, "config": config });
        let created: Created = api.call(&format!("CONSUMER.CREATE.{stream}"), request).await?;
        let subject = api.subject(&format!("CONSUMER.MSG.NEXT.{stream}.{}", created.name));
        // Check the permission to pull. Real pulls bypass the session, so a denied one would only
        // time out. This one is malformed on purpose: it gets an answer, and takes no message.
        api.request(subject.clone(), HeaderMap::new(), "{".into()).await?;
        let inbox = api.session.client.new_inbox();
        let messages = api.session.client.subscribe(format!("{inbox}.*")).await;
        let messages = messages.map_err(|error| Unavailable(error.to_string()))?;
        let batch = created.config.max_batch.unwrap_or(usize::MAX).min(BATCH_MESSAGES);
        Ok(Self { api, subject, inbox, messages, batch, pulls: 0, expected: 0, delivered: 0 })
    }

    /// The next message, or `None` once this consumer is gone or has lost one on the way.
    pub async fn next(&mut self) -> Option<(Position, Incoming)> {
        loop {
            let message = timeout(PULL_EXPIRY + ANSWER_TIMEOUT, self.listen()).await.ok()??;
            let Some(reply) = &message.reply else {
                self.note_status(&message)?;
                continue;
            };
            let (delivered, position) = read_reply(reply)?;
            self.delivered += 1;
            self.expected = self.expected.saturating_sub(1);
            if delivered != self.delivered {
                return None;
            }
            let headers = message.headers.iter().flat_map(|headers| headers.iter());
            let headers = headers.flat_map(|(name, values)| {
                values.iter().map(move |value| (name.as_ref(), value.as_str()))
            });
            let body = message.payload.to_vec();
            return Some((position, wire::incoming(&message.subject, headers, body)));
        }
    }

    async fn listen(&mut self) -> Option<Message> {
        if self.expected == 0 {
            let client = &self.api.session.client;
            let pull = json!({
                "batch": self.batch,
                // A message larger than the batch would never come.
                "max_bytes": BATCH_BYTES.max(2 * client.max_payload()),
                "expires": PULL_EXPIRY.as_nanos(),
            });
            self.pulls += 1;
            self.expected = self.batch;
            let subject = self.subject.clone();
            let pull = pull.to_string().into();
            client.publish_with_reply(subject, self.reply_subject(), pull).await.ok()?;
        }
        self.messages.next().await
    }

    fn reply_subject(&self) -> String {
        format!("{}.{}", self.inbox, self.pulls)
    }

    /// Returns `None` unless the status only says that a pull has ended.
    fn note_status(&mut self, message: &Message) -> Option<()> {
        // Newer servers also report a pull that we have already counted to its end.
        if *message.subject != self.reply_subject() {
            return Some(());
        }
        self.expected = 0;
        let full = message.description.as_deref() == Some("Message Size Exceeds MaxBytes");
        (full || message.status == Some(StatusCode::TIMEOUT)).then_some(())
    }
}
