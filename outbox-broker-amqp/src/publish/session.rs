//! The callers' end of one connection.

use std::sync::{Arc, OnceLock};

use lapin::ConnectionStatus;
use outbox_core::{BrokerError, Outcome, Outgoing};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::batch::{BatchScope, Request, SendResult};
use super::task::{self, ProbeReply, State};
use crate::connection::Connection;
use crate::settings::Settings;
use crate::wire;

/// How many small messages may be encoded at once. The rest wait without a copy of their own.
const WINDOW: u32 = 3_072;
/// A message takes one permit of the window, and one more for each this many bytes of its body.
const BYTES_PER_PERMIT: usize = 4_096;
/// Once in any batch, once after provisioning, once with only its destination, and once alone.
const MAX_SENDS: usize = 4;

/// Dropping it ends the connection's task.
pub(super) struct Session {
    requests: mpsc::UnboundedSender<Request>,
    probes: mpsc::UnboundedSender<ProbeReply>,
    status: ConnectionStatus,
    state: Arc<State>,
}

impl Session {
    pub async fn open(settings: Settings) -> Result<Self, BrokerError> {
        let connection = Connection::open(&settings).await?;
        let status = connection.client.status().clone();
        let (requests, request_queue) = mpsc::unbounded_channel();
        let (probes, probe_queue) = mpsc::unbounded_channel();
        let window = Arc::new(Semaphore::new(WINDOW as usize));
        let state = Arc::new(State { window, failure: OnceLock::new() });
        tokio::spawn(task::run(connection, state.clone(), request_queue, probe_queue));
        Ok(Self { requests, probes, status, state })
    }

    pub fn is_usable(&self) -> bool {
        self.state.failure.get().is_none() && self.status.connected() && !self.requests.is_closed()
    }

    fn failure(&self) -> BrokerError {
        let ended = || BrokerError::Unavailable("the connection to RabbitMQ has ended".into());
        self.state.failure.get().cloned().unwrap_or_else(ended)
    }

    pub async fn publish(&self, message: &Outgoing) -> Outcome {
        let permits = (1 + message.body().len() / BYTES_PER_PERMIT).min(WINDOW as usize) as u32;
        let mut scope = BatchScope::Any;
        for _ in 0..MAX_SENDS {
            let Ok(permit) = self.state.window.clone().acquire_many_owned(permits).await else {
                return Outcome::Unknown(self.failure().to_string());
            };
            let (reply, result) = oneshot::channel();
            match wire::encode(message) {
                // If the task has ended, this drops `reply`, which is noticed below.
                Ok(encoded) => {
                    drop(self.requests.send(Request::new(encoded, scope, permit, reply)))
                }
                Err(why) => return Outcome::Rejected { permanent: true, why },
            }
            match result.await {
                Ok(SendResult::Final(outcome)) => return outcome,
                Ok(SendResult::Resend(narrower)) => scope = scope.max(narrower),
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
