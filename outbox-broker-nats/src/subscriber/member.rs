//! The task behind a subscriber: it waits its turn, reads, and saves the group's position.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use outbox_core::{BrokerError, Incoming};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::group::{Group, Record};
use super::ledger::{Ledger, Position, Stream};
use super::pull::Puller;
use super::stored::{Stored, find_stream};
use crate::api::Api;
use crate::connector::Connector;

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// How long the reader's record may go unchanged before another member takes over.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(6);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// The port allows ten seconds.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(9);

#[derive(Clone, Default)]
pub(super) struct SharedLedger(Arc<Mutex<Ledger>>);

impl SharedLedger {
    pub fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Member {
    pub name: String,
    pub connector: Connector,
    pub group: Group,
    pub filter: String,
    pub ledger: SharedLedger,
    pub deliveries: mpsc::Sender<(u64, Incoming)>,
    /// What is wrong now, if anything.
    pub trouble: watch::Sender<Option<BrokerError>>,
}

impl Member {
    /// Works until the subscriber is closed or dropped.
    pub async fn run(self) {
        let working = async {
            loop {
                self.trouble.send_replace(self.take_turn().await.err());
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

    /// Ends without an error when it only has to start again.
    async fn take_turn(&self) -> Result<(), BrokerError> {
        let api = Api::connect(&self.connector).await?;
        let (record, revision) = self.stand_by(&api).await?;
        // Looked up after the record, which could otherwise seem to be past the stream's end.
        let stream = find_stream(&api, &self.filter).await?;
        let saved = Some(record.finished).filter(|saved| stream.has(&record.stream, *saved));
        self.ledger.lock().resume(&stream, saved.unwrap_or_default());
        let Some(revision) = self.save(&api, revision, true).await? else { return Ok(()) };
        self.trouble.send_replace(None);
        tokio::select! {
            ended = self.keep_saving(&api, revision) => ended,
            ended = self.read(&api, &stream) => ended,
        }
    }

    /// Waits until the group has no other live reader. Only this member's own clock is used.
    async fn stand_by(&self, api: &Api) -> Result<(Record, u64), BrokerError> {
        let mut last_change = (0, Instant::now());
        loop {
            let (record, revision) = self.group.read(api).await?;
            if revision != last_change.0 {
                last_change = (revision, Instant::now());
            }
            let free = record.reader.as_ref().is_none_or(|reader| *reader == self.name);
            if free || last_change.1.elapsed() > TAKE_OVER_AFTER {
                return Ok((record, revision));
            }
            self.trouble.send_replace(None);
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
            let ledger = self.ledger.lock();
            let reader = staying.then(|| self.name.clone());
            Record { reader, stream: ledger.stream.clone(), finished: ledger.finished() }
        };
        Ok(self.group.replace(api, revision, &record).await?)
    }

    async fn read(&self, api: &Api, stream: &Stream) -> Result<(), BrokerError> {
        // The client drops its connection at a header that it cannot parse, so that message may be
        // the reason we are starting again. The API sends it in a form that always arrives.
        let read = self.ledger.lock().read;
        let query = json!({ "seq": read.sequence + 1, "next_by_subj": self.filter });
        let first = Stored::get(api, &stream.name, query).await?.map(Stored::read);
        let after = first.as_ref().map_or(read, |(position, _)| *position);
        let mut puller = Puller::start(api, &stream.name, &self.filter, after).await?;
        // Had the stream been made anew since we checked our position, we would skip its start.
        if find_stream(api, &self.filter).await?.created != stream.created {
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

    async fn deliver(&self, (position, message): (Position, Incoming)) {
        // Room first: if the turn ended between noting a message and sending it, it would be
        // counted as read and never be yielded.
        if let Ok(room) = self.deliveries.reserve().await {
            room.send((self.ledger.lock().deliver(position), message));
        }
    }

    async fn leave(&self) -> Result<(), BrokerError> {
        if self.ledger.lock().stream.is_empty() {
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
