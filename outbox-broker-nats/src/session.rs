//! Requests over one connection, with one inbox and one timer for all of them.
//!
//! The client's own requests cost a timer each, are never forgotten if unanswered, and cannot tell
//! a denied subject or a closed connection from a slow server.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_nats::{
    Client, Event, HeaderMap, Message, PublishErrorKind, ServerError, StatusCode, Subject,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use outbox_broker_common::lock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, unconstrained};
use tokio::time::{Instant, interval};

pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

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

type Answer = Result<Bytes, Unanswered>;

pub(crate) struct Session {
    pub client: Client,
    /// Answers come to this, followed by the request's number.
    inbox: String,
    requests: Arc<Requests>,
    listening: AbortHandle,
}

#[derive(Default)]
struct Requests(Mutex<RequestState>);

#[derive(Default)]
struct RequestState {
    /// By number, and so oldest first.
    waiting: BTreeMap<u64, Request>,
    next: u64,
    closed: Option<Unanswered>,
}

struct Request {
    subject: Subject,
    sent: Instant,
    answer: oneshot::Sender<Answer>,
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
        Ok(Self { client, inbox, requests, listening })
    }

    /// Why it takes no more requests, once it has disconnected or gone silent.
    pub fn closed(&self) -> Option<Unanswered> {
        self.requests.lock().closed
    }

    /// Sends a message, and waits up to [`ANSWER_TIMEOUT`] for the first answer to it.
    pub async fn request(&self, subject: &str, headers: HeaderMap, body: Bytes) -> Answer {
        let subject = Subject::from(subject);
        let (number, mut answer) = self.requests.add(subject.clone())?;
        let reply = [&self.inbox, itoa::Buffer::new().format(number)].concat();
        // Under tokio's budget, all but 128 of thousands of ready publishes in one task would be
        // polled in vain, again and again.
        unconstrained(async move {
            tokio::select! {
                biased;
                sent = self.client.publish_with_reply_and_headers(subject, reply, headers, body) => {
                    if let Err(error) = sent {
                        self.requests.lock().waiting.remove(&number);
                        return Err(match error.kind() {
                            PublishErrorKind::MaxPayloadExceeded => Unanswered::TooLarge,
                            _ => Unanswered::Disconnected,
                        });
                    }
                    (&mut answer).await
                }
                // The client's queue stays full for as long as its socket is stuck.
                gave_up = &mut answer => gave_up,
            }
            .unwrap_or(Err(Unanswered::Disconnected))
        })
        .await
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Requests {
    fn lock(&self) -> MutexGuard<'_, RequestState> {
        lock(&self.0)
    }

    fn add(&self, subject: Subject) -> Result<(u64, oneshot::Receiver<Answer>), Unanswered> {
        let (answer, answered) = oneshot::channel();
        let request = Request { subject, sent: Instant::now(), answer };
        let mut state = self.lock();
        // Checked under the lock: a request added after the listener has gone would never time out.
        if let Some(why) = state.closed {
            return Err(why);
        }
        let number = state.next;
        state.next += 1;
        state.waiting.insert(number, request);
        Ok((number, answered))
    }

    fn fail(&self, why: Unanswered, mut which: impl FnMut(&Request) -> bool) {
        for (_, request) in self.lock().waiting.extract_if(.., |_, request| which(request)) {
            let _ = request.answer.send(Err(why));
        }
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
        let mut last_answer = Instant::now();
        let mut batch = Vec::new();
        let why = loop {
            tokio::select! {
                answer = answers.next() => {
                    let Some(answer) = answer else { break Unanswered::Disconnected };
                    self.dispatch(answer);
                    while let Some(Some(answer)) = answers.next().now_or_never() {
                        self.dispatch(answer);
                    }
                    last_answer = Instant::now();
                }
                1.. = events.recv_many(&mut batch, 1024) => match self.handle_events(batch.drain(..)) {
                    Ok(()) => {}
                    Err(why) => break why,
                },
                _ = ticks.tick() => {
                    let oldest = self.requests.lock().waiting.values().next().map(|first| first.sent);
                    let Some(sent) = oldest.filter(|sent| sent.elapsed() > ANSWER_TIMEOUT) else {
                        continue;
                    };
                    // Nothing at all has come since then, so the connection itself is dead.
                    if last_answer < sent {
                        break Unanswered::TimedOut;
                    }
                    let late = |request: &Request| request.sent.elapsed() > ANSWER_TIMEOUT;
                    self.requests.fail(Unanswered::TimedOut, late);
                }
            }
        };
        self.requests.close(why);
    }

    fn dispatch(&self, message: Message) {
        let number = message.subject.get(self.inbox_length..).and_then(|text| text.parse().ok());
        let request = number.and_then(|number| self.requests.lock().waiting.remove(&number));
        if let Some(request) = request {
            let _ = request.answer.send(match message.status {
                Some(StatusCode::NO_RESPONDERS) => Err(Unanswered::NoResponders),
                _ => Ok(message.payload),
            });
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
            self.requests.fail(Unanswered::Denied, |request| denied.contains(&*request.subject));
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
