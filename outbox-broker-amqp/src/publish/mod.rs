//! Publishing. Callers queue their messages on a [`Link`], whose task owns one connection and sends
//! them in batches over several channels.
//!
//! lapin hands a returned message to whichever confirm completes next, so a confirm proves nothing
//! until every other one on its channel is in. A channel therefore carries one batch at a time,
//! and the other channels keep the pipeline full meanwhile.

mod batch;
mod progress;
mod session;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use lapin::ConnectionStatus;
use outbox_core::{BrokerError, Outcome, Outgoing};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use self::batch::{Company, Request, Verdict};
use crate::settings::Settings;
use crate::wire;

/// How many small messages may be encoded at once. The rest wait without a copy of their own.
const WINDOW: u32 = 3_072;
/// A body counts as one more message for each of these.
const BYTES_PER_PERMIT: usize = 4_096;
/// How long a failure to connect answers for later callers, so that a crowd shares one attempt.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(250);
/// Once in any company, once after provisioning, once with its destination, and once alone.
const MAX_SENDS: usize = 4;

type ProbeReply = oneshot::Sender<Result<(), BrokerError>>;

/// Keeps a link alive, and replaces it when it fails.
#[derive(Default)]
pub(crate) struct Publisher(Mutex<Option<Arc<Link>>>);

impl Publisher {
    pub fn link(&self, settings: &Settings) -> Arc<Link> {
        let mut current = lock(&self.0);
        match &*current {
            Some(link) if !link.is_spent() => link.clone(),
            _ => current.insert(Arc::new(Link::start(settings.clone()))).clone(),
        }
    }
}

/// The callers' end of one connection. Dropping it ends the task.
pub(crate) struct Link {
    requests: mpsc::UnboundedSender<Request>,
    probes: mpsc::UnboundedSender<ProbeReply>,
    state: Arc<State>,
}

struct State {
    window: Arc<Semaphore>,
    connection: OnceLock<ConnectionStatus>,
    failure: OnceLock<(BrokerError, Instant)>,
}

impl State {
    /// Call it before dropping any request, whose caller then looks here for the cause.
    fn fail(&self, error: BrokerError) {
        self.failure.get_or_init(|| (error, Instant::now()));
        self.window.close();
    }
}

impl Link {
    fn start(settings: Settings) -> Self {
        let (requests, request_queue) = mpsc::unbounded_channel();
        let (probes, probe_queue) = mpsc::unbounded_channel();
        let state = Arc::new(State {
            window: Arc::new(Semaphore::new(WINDOW as usize)),
            connection: OnceLock::new(),
            failure: OnceLock::new(),
        });
        tokio::spawn(session::run(settings, state.clone(), request_queue, probe_queue));
        Self { requests, probes, state }
    }

    fn is_spent(&self) -> bool {
        match (self.state.connection.get(), self.state.failure.get()) {
            (None, Some((_, failed_at))) => failed_at.elapsed() >= FAILURE_SHARED_FOR,
            (Some(_), Some(_)) => true,
            (Some(connection), None) if !connection.connected() => true,
            (_, None) => self.requests.is_closed(),
        }
    }

    fn failure(&self) -> BrokerError {
        match self.state.failure.get() {
            Some((error, _)) => error.clone(),
            None => BrokerError::Unavailable("the connection to RabbitMQ has ended".into()),
        }
    }

    pub async fn publish(&self, message: &Outgoing) -> Outcome {
        let weight = (1 + message.body().len() / BYTES_PER_PERMIT).min(WINDOW as usize) as u32;
        let mut company = Company::Any;
        for _ in 0..MAX_SENDS {
            let Ok(permit) = self.state.window.clone().acquire_many_owned(weight).await else {
                return Outcome::Unknown(self.failure().to_string());
            };
            let (reply, verdict) = oneshot::channel();
            match wire::encode(message) {
                // If the task has ended, this drops `reply`, which is noticed below.
                Ok(encoded) => {
                    drop(self.requests.send(Request::new(encoded, company, permit, reply)))
                }
                Err(why) => return Outcome::Rejected { permanent: true, why },
            }
            match verdict.await {
                Ok(Verdict::Final(outcome)) => return outcome,
                Ok(Verdict::Resend(narrower)) => company = company.max(narrower),
                Err(_) => return Outcome::Unknown(self.failure().to_string()),
            }
        }
        Outcome::Unknown("RabbitMQ keeps closing the channel; see its log".into())
    }

    pub async fn probe(&self) -> Result<(), BrokerError> {
        let (reply, answer) = oneshot::channel();
        drop(self.probes.send(reply));
        answer.await.unwrap_or_else(|_| Err(self.failure()))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
