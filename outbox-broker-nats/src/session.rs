//! Requests over one connection, with one inbox and one timer for all of them.
//!
//! The client's own requests cost a timer each, are never forgotten if unanswered, and cannot tell
//! a denied subject or a closed connection from a slow server.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_nats::{
    Client, Event, HeaderMap, Message, PublishError, PublishErrorKind, ServerError, StatusCode,
    Subject,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use outbox_broker_common::lock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, unconstrained};
use tokio::time::{Instant, interval};

use crate::sending::Delivery;
use crate::waiting::{Overdue, Waiting};

/// Why a request got no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unanswered {
    /// It is over the server's `max_payload`, and was not sent.
    TooLarge,
    /// Nothing listens on its subject.
    NoResponders,
    /// This user may not publish to its subject.
    Denied,
    /// This user may not subscribe to answers.
    InboxDenied,
    TimedOut,
    Disconnected,
}

pub(crate) type Answer = Result<Bytes, Unanswered>;

/// What is published to a subject.
pub(crate) struct Packet {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Packet {
    /// Its size, as the server counts it against `max_payload`.
    pub fn size(&self) -> usize {
        let lines = self.headers.iter().flat_map(|(name, values)| {
            let name: &str = name.as_ref();
            values.iter().map(|value| name.len() + ": \r\n".len() + value.as_str().len())
        });
        "NATS/1.0\r\n\r\n".len() + lines.sum::<usize>() + self.body.len()
    }
}

pub(crate) struct Session {
    pub client: Client,
    /// Whether the server knows atomic batches, and lets their messages have ids.
    pub knows_batches: bool,
    /// Answers come to this, followed by the request's number.
    inbox: String,
    requests: Arc<Requests>,
    listening: AbortHandle,
}

#[derive(Default)]
struct Requests(Mutex<RequestState>);

#[derive(Default)]
struct RequestState {
    waiting: Waiting<Caller>,
    /// Nothing may be added once this is set: with the listener gone, it would never time out.
    closed: Option<Unanswered>,
}

/// Where a request's answer goes.
enum Caller {
    Future { subject: Subject, answer: oneshot::Sender<Answer> },
    Delivery(Delivery),
}

impl Session {
    pub async fn open(
        client: Client,
        events: mpsc::UnboundedReceiver<Event>,
    ) -> Result<Self, async_nats::SubscribeError> {
        let inbox = format!("{}.", client.new_inbox());
        let answers = client.subscribe(format!("{inbox}*")).await?;
        let requests = Arc::new(Requests::default());
        let listener = Listener { requests: requests.clone(), inbox_length: inbox.len() };
        let listening = tokio::spawn(listener.run(answers, events)).abort_handle();
        let knows_batches = client.is_server_compatible(2, 12, 1);
        Ok(Self { client, knows_batches, inbox, requests, listening })
    }

    /// Why it takes no more requests, once it has disconnected or gone silent.
    pub fn closed(&self) -> Option<Unanswered> {
        self.requests.lock().closed
    }

    /// Sends `packet`, and waits for the first answer to it, which may take about `answer_bytes`.
    pub async fn request(&self, subject: &str, packet: Packet, answer_bytes: usize) -> Answer {
        let bytes = packet.size() + answer_bytes;
        // Under tokio's budget, all but 128 of thousands of ready publishes in one task would be
        // polled in vain, again and again.
        unconstrained(async { self.queue(subject, Vec::new(), packet, bytes).await?.await }).await
    }

    /// Queues `leading`, which ask for no answer, and then `last`, whose answer the returned future
    /// gives. They have the time that `bytes` take on a slow link.
    pub async fn queue(
        &self,
        subject: &str,
        leading: Vec<Packet>,
        last: Packet,
        bytes: usize,
    ) -> Result<impl Future<Output = Answer> + use<>, Unanswered> {
        let subject = Subject::from(subject);
        let (answer, answered) = oneshot::channel();
        let mut answered = answered.map(|answer| answer.unwrap_or(Err(Unanswered::Disconnected)));
        let number =
            self.requests.add(Caller::Future { subject: subject.clone(), answer }, bytes)?;
        let queueing = async {
            for Packet { headers, body } in leading {
                self.client.publish_with_headers(subject.clone(), headers, body).await?;
            }
            self.publish(subject, number, last).await
        };
        let queued = tokio::select! {
            biased;
            queued = queueing => queued,
            // The client's queue stays full for as long as its socket is stuck.
            Err(why) = &mut answered => return Err(why),
        };
        if let Err(error) = queued {
            self.requests.lock().waiting.remove(number);
            return Err(match error.kind() {
                PublishErrorKind::MaxPayloadExceeded => Unanswered::TooLarge,
                _ => Unanswered::Disconnected,
            });
        }
        Ok(answered)
    }

    /// Queues `packet` if that takes no waiting, and only then calls `delivery`, for what is to get
    /// the answer.
    pub fn try_queue(
        &self,
        subject: &str,
        packet: Packet,
        delivery: impl FnOnce() -> Delivery,
    ) -> bool {
        let bytes = packet.size();
        // Locked throughout, or on another thread the answer could come before its request is noted.
        let mut state = self.requests.lock();
        if state.closed.is_some() {
            return false;
        }
        let queueing = self.publish(subject.into(), state.waiting.next_number(), packet);
        // Under tokio's budget, the queue would seem full after 128 messages.
        let is_queued = matches!(unconstrained(queueing).now_or_never(), Some(Ok(())));
        if is_queued {
            state.waiting.add(Caller::Delivery(delivery()), bytes);
        }
        is_queued
    }

    fn publish(
        &self,
        subject: Subject,
        number: u64,
        packet: Packet,
    ) -> impl Future<Output = Result<(), PublishError>> {
        let reply = [&self.inbox, itoa::Buffer::new().format(number)].concat();
        self.client.publish_with_reply_and_headers(subject, reply, packet.headers, packet.body)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Caller {
    fn subject(&self) -> &str {
        match self {
            Self::Future { subject, .. } => subject,
            Self::Delivery(delivery) => &delivery.message.destination,
        }
    }

    fn tell(self, result: Answer) {
        match self {
            Self::Future { answer, .. } => drop(answer.send(result)),
            Self::Delivery(delivery) => delivery.finish(result),
        }
    }
}

impl Requests {
    fn lock(&self) -> MutexGuard<'_, RequestState> {
        lock(&self.0)
    }

    fn add(&self, caller: Caller, bytes: usize) -> Result<u64, Unanswered> {
        let mut state = self.lock();
        match state.closed {
            Some(why) => Err(why),
            None => Ok(state.waiting.add(caller, bytes)),
        }
    }

    fn fail(&self, why: Unanswered, which: impl Fn(&Caller) -> bool) {
        let failed = self.lock().waiting.remove_all(which);
        failed.into_iter().for_each(|caller| caller.tell(Err(why)));
    }

    fn close(&self, why: Unanswered) {
        self.lock().closed.get_or_insert(why);
        self.fail(why, |_| true);
    }
}

/// The task that hands out answers and timeouts.
struct Listener {
    requests: Arc<Requests>,
    inbox_length: usize,
}

impl Listener {
    async fn run(
        self,
        mut answers: async_nats::Subscriber,
        mut events: mpsc::UnboundedReceiver<Event>,
    ) {
        let mut ticks = interval(Duration::from_millis(250));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        let why = loop {
            let handled = tokio::select! {
                // Answers that have come are handed out before any request is given up.
                biased;
                answer = answers.next() => match answer {
                    Some(first) => self.dispatch_all(first, &mut answers),
                    None => Err(Unanswered::Disconnected),
                },
                1.. = events.recv_many(&mut batch, 1024) => self.handle_events(batch.drain(..)),
                _ = ticks.tick() => self.time_out(),
            };
            if let Err(why) = handled {
                break why;
            }
        };
        self.requests.close(why);
    }

    /// Takes all that have come, so that the relay wakes once for them.
    fn dispatch_all(
        &self,
        first: Message,
        more: &mut async_nats::Subscriber,
    ) -> Result<(), Unanswered> {
        let now = Instant::now();
        self.dispatch(first, now);
        while let Some(next) = unconstrained(more.next()).now_or_never() {
            self.dispatch(next.ok_or(Unanswered::Disconnected)?, now);
        }
        Ok(())
    }

    fn dispatch(&self, message: Message, now: Instant) {
        let number = message.subject.get(self.inbox_length..).and_then(|text| text.parse().ok());
        let caller = number.and_then(|number| self.requests.lock().waiting.answer(number, now));
        if let Some(caller) = caller {
            caller.tell(match message.status {
                Some(StatusCode::NO_RESPONDERS) => Err(Unanswered::NoResponders),
                _ => Ok(message.payload),
            });
        }
    }

    fn time_out(&self) -> Result<(), Unanswered> {
        let now = Instant::now();
        loop {
            let overdue = self.requests.lock().waiting.next_overdue(now);
            match overdue {
                Some(Overdue::Request(caller)) => caller.tell(Err(Unanswered::TimedOut)),
                Some(Overdue::Connection) => return Err(Unanswered::TimedOut),
                None => return Ok(()),
            }
        }
    }

    /// The server answers a denied publish only with an error on the connection.
    fn handle_events(&self, events: impl Iterator<Item = Event>) -> Result<(), Unanswered> {
        let mut denied = HashSet::new();
        for event in events {
            match event {
                Event::Disconnected | Event::Closed => return Err(Unanswered::Disconnected),
                Event::ServerError(ServerError::Other(error)) => {
                    if error.starts_with("Permissions Violation for Subscription") {
                        return Err(Unanswered::InboxDenied);
                    }
                    let quoted = error.strip_prefix("Permissions Violation for Publish to ");
                    denied
                        .extend(quoted.and_then(|text| serde_json::from_str::<String>(text).ok()));
                }
                _ => {}
            }
        }
        if !denied.is_empty() {
            self.requests.fail(Unanswered::Denied, |caller| denied.contains(caller.subject()));
        }
        Ok(())
    }
}

/// The listener also ends when its runtime does.
impl Drop for Listener {
    fn drop(&mut self) {
        self.requests.close(Unanswered::Disconnected);
    }
}
