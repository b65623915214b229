//! A JetStream stream is restored from a backup, and refills past the consumers' position.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::broker::DESTINATION;
use crate::waiting::{PATIENCE, until};
use crate::world::World;

/// Consumers save their position every second.
const POSITION_AGE: Duration = Duration::from_secs(2);

impl World {
    /// What the restore erases has been handled by then, so the checker has to excuse nothing.
    pub(super) async fn restore_stream(&mut self) -> Result<()> {
        let (jetstream, restarts) = (self.broker.jetstream().await?, self.rng.bool());
        let backup = {
            let _paused = self.pause_and_drain().await?;
            Backup::take(&jetstream).await?
        };
        self.writers.burst(&mut self.rng).await?;

        let writers = self.writers.clone();
        let paused = writers.gate.write().await;
        self.drain().await?;
        sleep(POSITION_AGE).await;
        // They must not get to see the stream while it is short.
        match restarts {
            true => self.consumers.kill_all().await?,
            false => self.consumers.freeze_all().await?,
        }
        let position = self.broker.delete_stream(backup.messages).await?;
        drop(paused);
        backup.restore(&jetstream).await?;

        let mut stream = jetstream.get_stream(DESTINATION).await?;
        for _ in (backup.messages..=position).step_by(1000) {
            self.writers.burst(&mut self.rng).await?;
        }
        let refilled = async || Ok(stream.info().await?.state.last_sequence > position as u64);
        until("the stream has refilled", refilled).await?;
        self.note(format_args!(
            "restored from {position} messages to {}, with consumers {}",
            backup.messages,
            if restarts { "killed" } else { "frozen" }
        ));
        match restarts {
            true => self.consumers.add_all(),
            false => self.consumers.thaw().await,
        }
    }
}

/// A snapshot of the stream, as `nats stream backup` takes it.
struct Backup {
    description: Value,
    messages: usize,
    archive: Vec<u8>,
}

impl Backup {
    async fn take(jetstream: &jetstream::Context) -> Result<Self> {
        let client = jetstream.client();
        let inbox = client.new_inbox();
        let mut chunks = client.subscribe(inbox.clone()).await?;
        let request = json!({ "deliver_subject": inbox, "no_consumers": true });
        let answer: Value =
            jetstream.request(format!("STREAM.SNAPSHOT.{DESTINATION}"), &request).await?;
        let messages = answer["state"]["messages"].as_u64();
        let messages = messages.with_context(|| format!("no backup: {answer}"))?.try_into()?;
        let description = json!({ "config": answer["config"], "state": answer["state"] });
        let mut archive = Vec::new();
        loop {
            let chunk = timeout(PATIENCE, chunks.next()).await?.context("the backup broke off")?;
            if chunk.payload.is_empty() {
                return Ok(Self { description, messages, archive });
            }
            archive.extend_from_slice(&chunk.payload);
            if let Some(reply) = chunk.reply {
                client.publish(reply, "".into()).await?;
            }
        }
    }

    async fn restore(&self, jetstream: &jetstream::Context) -> Result<()> {
        let call = format!("STREAM.RESTORE.{DESTINATION}");
        let answer: Value = jetstream.request(call, &self.description).await?;
        let subject = answer["deliver_subject"].as_str();
        let subject = subject.with_context(|| format!("no restore: {answer}"))?;
        // The empty one ends it.
        for chunk in self.archive.chunks(128 << 10).chain([[].as_slice()]) {
            let request = async_nats::Request::new().payload(chunk.to_vec().into());
            let request = request.timeout(Some(PATIENCE));
            jetstream.client().send_request(subject.to_owned(), request).await?;
        }
        Ok(())
    }
}
