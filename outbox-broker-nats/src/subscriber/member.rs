//! The task behind a subscriber: it waits its turn, reads, and saves the group's position.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use outbox_broker_common::lock;
use outbox_core::{BrokerError, Incoming, Timestamp};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::group::{Group, Record};
use super::progress::{Position, Progress, ProgressTracker};
use super::pull::Puller;
use super::stream::Stream;
use crate::api::Api;
use crate::connector::Connector;

const SAVE_EVERY: Duration = Duration::from_secs(1);
const CHECK_STREAM_EVERY: Duration = Duration::from_secs(10);
/// How long the reader's record may go unchanged before another member takes over.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(6);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// `Subscriber::close` must end within ten seconds.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(9);

#[derive(Clone, Default)]
pub(super) struct SharedTracker(Arc<Mutex<ProgressTracker>>);

impl SharedTracker {
    pub fn lock(&self) -> MutexGuard<'_, ProgressTracker> {
        lock(&self.0)
    }
}

pub(super) struct Member {
    pub name: String,
    pub connector: Connector,
    pub group: Group,
    pub filter: String,
    pub tracker: SharedTracker,
    pub deliveries: mpsc::Sender<(u64, Incoming)>,
    /// What is wrong now, if anything.
    pub last_error: watch::Sender<Option<BrokerError>>,
}

impl Member {
    /// Works until the subscriber is closed or dropped.
    pub async fn run(self) {
        let working = async {
            let mut last_seen = Record::default();
            loop {
                self.last_error.send_replace(self.take_turn(&mut last_seen).await.err());
                sleep(RETRY_AFTER).await;
            }
        };
        tokio::select! {
            () = self.deliveries.closed() => {}
            () = working => {}
        }
        if !matches!(timeout(LEAVE_TIMEOUT, self.leave()).await, Ok(Ok(()))) {
            tracing::warn!("could not save the NATS group's position; some messages will repeat");
        }
    }

    /// Waits to become the group's reader, and reads. `Ok` means that it only has to start again.
    async fn take_turn(&self, last_seen: &mut Record) -> Result<(), BrokerError> {
        let api = Api::connect(&self.connector).await?;
        let revision = self.stand_by(&api, last_seen).await?;
        let stream = Stream::find(&api, &self.filter).await?;
        self.resume(&stream, last_seen).await?;
        let Some(revision) = self.save(&api, revision, true).await? else { return Ok(()) };
        self.last_error.send_replace(None);
        tokio::select! {
            ended = self.watch_stream(&api, &stream) => ended,
            ended = self.keep_saving(&api, revision) => ended,
            ended = self.read(&api, &stream) => ended,
        }
    }

    /// Sets where to read on: at the group's saved position, or at this member's own if that is
    /// further. Each is first checked against the stream.
    async fn resume(&self, stream: &Stream<'_>, record: &Record) -> Result<(), BrokerError> {
        let saved =
            if record.stream == stream.name { record.progress } else { Progress::default() };
        let saved = stream.locate(saved).await?;
        let own = {
            let tracker = self.tracker.lock();
            (tracker.stream == stream.name).then_some(tracker.read)
        };
        let continues = match own {
            Some(read) => stream.continues_from(read).await?,
            None => false,
        };
        let mut tracker = self.tracker.lock();
        if !continues {
            tracker.start_over(&stream.name);
        }
        tracker.resume(saved);
        Ok(())
    }

    /// Ends if the subject moves to another stream, or spreads to a second one. The temporary
    /// consumer would only fall silent.
    async fn watch_stream(&self, api: &Api, stream: &Stream<'_>) -> Result<(), BrokerError> {
        loop {
            sleep(CHECK_STREAM_EVERY).await;
            if Stream::find(api, &self.filter).await?.name != stream.name {
                return Ok(());
            }
        }
    }

    /// Waits until the group has no other live reader, and returns its record's revision. Only this
    /// member's own clock is used.
    async fn stand_by(&self, api: &Api, last_seen: &mut Record) -> Result<u64, BrokerError> {
        let mut last_revision = 0;
        let mut last_change = Instant::now();
        loop {
            let (record, revision) = self.group.read(api).await?;
            if revision != last_revision {
                last_revision = revision;
                last_change = Instant::now();
            }
            let free = record.reader.as_ref().is_none_or(|reader| *reader == self.name);
            // Remember the record, because it can vanish: NATS 2.9 drops it when a full account
            // refuses the next write to it.
            if revision != 0 {
                *last_seen = record;
            }
            if free || last_change.elapsed() > TAKE_OVER_AFTER {
                return Ok(revision);
            }
            self.last_error.send_replace(None);
            sleep(RETRY_AFTER).await;
        }
    }

    async fn keep_saving(&self, api: &Api, mut revision: u64) -> Result<(), BrokerError> {
        loop {
            sleep(SAVE_EVERY).await;
            match self.save(api, revision, true).await? {
                Some(next) => revision = next,
                None => return Ok(()),
            }
        }
    }

    async fn save(
        &self,
        api: &Api,
        revision: u64,
        staying: bool,
    ) -> Result<Option<u64>, BrokerError> {
        let record = {
            let tracker = self.tracker.lock();
            let reader = staying.then(|| self.name.clone());
            Record { reader, stream: tracker.stream.clone(), progress: tracker.progress() }
        };
        Ok(self.group.replace(api, revision, &record).await?)
    }

    async fn read(&self, api: &Api, stream: &Stream<'_>) -> Result<(), BrokerError> {
        let read = self.tracker.lock().read;
        let next = read.sequence.saturating_add(1);
        let oldest = stream.first_sequence().await?;
        if read != Position::START && oldest > next {
            tracing::warn!(
                stream = stream.name,
                from = next,
                to = oldest - 1,
                "the stream has dropped messages past the group's position; if any had the \
                 group's subject, they were never handled"
            );
        }
        // The client drops its connection at a header that it cannot parse, so that message may be
        // the reason we are starting again. The API sends it in a form that always arrives.
        let first = stream.first_from(next).await?;
        let after = first.as_ref().map_or(read, |(position, _)| *position);
        let mut puller = Puller::start(api, &stream.name, &self.filter, after).await?;
        // Catch a restore of the stream since `resume`. A later one ends the temporary consumer.
        if !(stream.continues_from(read).await? && stream.continues_from(after).await?) {
            return Ok(());
        }
        if let Some(first) = first {
            self.deliver(first).await;
        }
        while let Some(message) = puller.next().await {
            self.deliver(message).await;
        }
        Ok(())
    }

    async fn deliver(&self, (position, mut message): (Position, Incoming)) {
        message.stored_at = i64::try_from(position.time / 1_000).ok().map(Timestamp::from_micros);
        // Reserve room first. If this future were dropped between noting a message and sending it,
        // the message would count as read and never be yielded.
        if let Ok(room) = self.deliveries.reserve().await {
            room.send((self.tracker.lock().deliver(position), message));
        }
    }

    async fn leave(&self) -> Result<(), BrokerError> {
        if self.tracker.lock().stream.is_empty() {
            return Ok(());
        }
        let api = Api::connect(&self.connector).await?;
        // A save that was under way when we stopped can land between this read and this write.
        loop {
            let (record, revision) = self.group.read(&api).await?;
            let ours = record.reader.as_ref() == Some(&self.name);
            if !ours || self.save(&api, revision, false).await?.is_some() {
                return Ok(());
            }
        }
    }
}
