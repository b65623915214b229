use anyhow::{Context, Result, ensure};
use async_nats::jetstream;
use async_nats::jetstream::consumer::push::OrderedConfig;
use async_nats::{HeaderMap, Subject, Subscriber};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use serde_json::{Value, json};
use url::Url;

use super::{Batch, Client};
use crate::ledger::Ledger;

/// A stream of one subject, which is also its name.
pub(super) struct Stream {
    name: String,
    url: String,
    client: async_nats::Client,
    jetstream: jetstream::Context,
}

impl Stream {
    pub async fn new(url: &Url, name: &str) -> Result<Self> {
        let client = async_nats::connect(url.as_str()).await?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(crate::lab::PATIENCE);
        Ok(Self { name: name.into(), url: url.to_string(), client, jetstream })
    }
}

#[async_trait]
impl Client for Stream {
    async fn create(&self, _bytes: usize) -> Result<()> {
        let name = &self.name;
        let mut config = json!({ "name": name, "subjects": [name], "storage": "file" });
        // These let a relay send an aggregate's events in runs. A server may refuse a setting
        // that it does not know.
        for (setting, since_minor) in [("allow_atomic", 12), ("allow_batched", 14)] {
            if self.client.is_server_compatible(2, since_minor, 0) {
                config[setting] = true.into();
            }
        }
        let answer: Value =
            self.jetstream.request(format!("STREAM.CREATE.{name}"), &config).await?;
        ensure!(answer["error"].is_null(), "JetStream refused a stream: {}", answer["error"]);
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        if self.jetstream.get_stream(&self.name).await.is_ok() {
            self.jetstream.delete_stream(&self.name).await?;
        }
        Ok(())
    }

    async fn stored(&self) -> Result<usize> {
        Ok(self.jetstream.get_stream(&self.name).await?.cached_info().state.messages.try_into()?)
    }

    async fn read(&self, ledger: Ledger) -> Result<BoxStream<'static, Result<()>>> {
        let config =
            OrderedConfig { deliver_subject: self.client.new_inbox(), ..Default::default() };
        let consumer = self.jetstream.create_consumer_on_stream(config, &self.name).await?;
        let messages = consumer.messages().await?;
        Ok(messages.map(move |message| Ok(message.map(|m| ledger.note(&m.payload))?)).boxed())
    }

    /// All acknowledgements come to one subject and are not parsed, which is cheaper than the
    /// library's own JetStream publish.
    async fn publish(&self, batch: Batch) -> Result<()> {
        let client = async_nats::connect(&self.url).await?;
        let (subject, inbox) = (Subject::from(&*self.name), Subject::from(client.new_inbox()));
        let mut acknowledgements = client.subscribe(inbox.clone()).await?;
        let (count, window) = (batch.events.count, batch.window());
        for n in 0..count {
            if n >= window {
                acknowledged(&mut acknowledgements).await?;
            }
            let (subject, inbox, body) =
                (subject.clone(), inbox.clone(), batch.events.body(n).into());
            let Some(outgoing) = batch.outgoing(n) else {
                client.publish_with_reply(subject, inbox, body).await?;
                continue;
            };
            let mut headers = HeaderMap::new();
            headers.insert("Nats-Msg-Id", outgoing.deduplication_key());
            headers.insert("content-type", outgoing.content_type().unwrap_or_default());
            for (name, value) in outgoing.attributes() {
                headers.insert(["ce-", name].concat(), &*value);
            }
            client.publish_with_reply_and_headers(subject, inbox, headers, body).await?;
        }
        for _ in 0..window.min(count) {
            acknowledged(&mut acknowledgements).await?;
        }
        Ok(())
    }
}

async fn acknowledged(acknowledgements: &mut Subscriber) -> Result<()> {
    let answer = acknowledgements.next().await.context("NATS hung up")?.payload;
    ensure!(answer.starts_with(br#"{"stream""#), "JetStream refused a message: {answer:?}");
    Ok(())
}
