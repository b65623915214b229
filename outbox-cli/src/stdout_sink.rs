//! `--broker stdout:` prints each event as one line of JSON, for development.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use outbox_broker_common::Adapter;
use outbox_core::{Broker, BrokerError, Finding, Outcome, Outgoing, Payload, Template};
use serde::Serialize;
use serde::de::IgnoredAny;
use tokio::sync::{mpsc, oneshot};

const LINES_IN_A_FLUSH: usize = 1024;
const CLOSED: &str = "stdout cannot be written to; events that were not printed stay in the outbox";
const NO_OPTIONS: &str = "stdout: takes no broker options; remove them";

/// A line, and who is told once it has been flushed.
type QueuedLine = (Vec<u8>, oneshot::Sender<()>);

pub struct StdoutSink(mpsc::Sender<QueuedLine>);

impl Adapter for StdoutSink {
    const URL_PREFIXES: &[&str] = &["stdout:"];
    const URL_HELP: &str = "stdout:";

    fn from_url(url: &str) -> Result<Self, BrokerError> {
        if !matches!(url, "stdout:" | "stdout://") {
            return Err(BrokerError::Misconfigured("write stdout: with nothing after it".into()));
        }
        let (lines, queue) = mpsc::channel(LINES_IN_A_FLUSH);
        // A thread of its own, because a full pipe blocks it for as long as the reader likes.
        std::thread::spawn(move || print_until_failure(queue));
        Ok(Self(lines))
    }

    fn set(self, _: &str, _: &str) -> Result<Self, BrokerError> {
        Err(BrokerError::Misconfigured(NO_OPTIONS.into()))
    }

    fn set_from_file(self, _: &str, _: &Path) -> Result<Self, BrokerError> {
        Err(BrokerError::Misconfigured(NO_OPTIONS.into()))
    }

    fn provision(self, _: &Template) -> Result<Self, BrokerError> {
        Ok(self)
    }

    async fn diagnose(&self, _: &[String]) -> Result<Vec<Finding>, BrokerError> {
        let fix = "use a real broker outside development";
        Ok(vec![Finding::warning("broker", "stdout: stores nothing", fix)])
    }

    /// Waits until a write has failed, which no later one recovers from.
    async fn closed(&self) -> BrokerError {
        self.0.closed().await;
        BrokerError::Unavailable(CLOSED.into())
    }
}

impl StdoutSink {
    async fn print(&self, line: Vec<u8>) -> Option<()> {
        let (done, flushed) = oneshot::channel();
        self.0.send((line, done)).await.ok()?;
        flushed.await.ok()
    }
}

impl Broker for StdoutSink {
    async fn publish(&self, message: &Outgoing) -> Outcome {
        let printed = self.print(line(message)).await;
        printed.map_or_else(|| Outcome::Unknown(CLOSED.into()), |()| Outcome::Acked)
    }

    /// It queues behind the lines, so that a reader who has paused counts as an outage.
    async fn probe(&self) -> Result<(), BrokerError> {
        self.print(Vec::new()).await.ok_or_else(|| BrokerError::Unavailable(CLOSED.into()))
    }
}

fn print_until_failure(mut queue: mpsc::Receiver<QueuedLine>) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(64 * 1024, io::stdout());
    let mut lines = Vec::new();
    while queue.blocking_recv_many(&mut lines, LINES_IN_A_FLUSH) > 0 {
        // Nobody would settle a line whose publish has timed out, and it will be sent again.
        lines.retain(|(_, done)| !done.is_closed());
        lines.iter().try_for_each(|(line, _)| stdout.write_all(line))?;
        stdout.flush()?;
        for (_, done) in lines.drain(..) {
            let _ = done.send(());
        }
    }
    Ok(())
}

fn line(message: &Outgoing) -> Vec<u8> {
    let mut line = Vec::with_capacity(400 + message.body().len());
    for (name, value) in message.attributes() {
        field(&mut line, name, &value);
    }
    field(&mut line, "destination", &message.destination);
    field(&mut line, "key", &message.key());
    if !message.envelope.headers.is_empty() {
        field(&mut line, "headers", &message.headers().collect::<BTreeMap<_, _>>());
    }
    if let Some(content_type) = message.content_type() {
        field(&mut line, "datacontenttype", &content_type);
    }
    match &message.envelope.payload {
        Payload::None => {}
        // Copied, because parsing it would round numbers. In JSON a raw line break is only spacing.
        Payload::Json(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            line.extend(br#","data":"#);
            line.extend(
                text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }),
            );
        }
        other => field(&mut line, "data_base64", &BASE64_STANDARD.encode(other.as_bytes())),
    }
    line.extend(b"}\n");
    line
}

fn field(line: &mut Vec<u8>, name: &str, value: &impl Serialize) {
    line.extend(if line.is_empty() { b"{\"" } else { b",\"" });
    line.extend(name.as_bytes());
    line.extend(b"\":");
    serde_json::to_writer(line, value).expect("text always serializes into memory");
}
