//! Which messages share a channel, and what the server's answer means for each.
//!
//! RabbitMQ refuses a message by closing its channel, which leaves the whole batch in doubt. So a
//! message that may be refused is sent apart from the others.

use std::collections::HashSet;

use lapin::Confirmation;
use lapin::types::ShortString;
use outbox_core::Outcome;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::connection::{ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, Refusal};
use crate::wire::Encoded;

const MAX_DENIED_REMEMBERED: usize = 4_096;

/// Which others a message may share a batch with, from the widest to the narrowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BatchScope {
    Any,
    SameDestination,
    Alone,
}

#[derive(Clone)]
pub(super) enum SendResult {
    Final(Outcome),
    /// Its channel was closed, perhaps for another message's fault.
    Resend(BatchScope),
}

pub(super) struct Request {
    pub message: Encoded,
    /// Kept apart, because sending takes the body out of `message`.
    body_bytes: usize,
    scope: BatchScope,
    reply: oneshot::Sender<SendResult>,
    _permit: OwnedSemaphorePermit,
}

impl Request {
    pub fn new(
        message: Encoded,
        scope: BatchScope,
        permit: OwnedSemaphorePermit,
        reply: oneshot::Sender<SendResult>,
    ) -> Self {
        Self { body_bytes: message.body.len(), message, scope, reply, _permit: permit }
    }

    /// About how many bytes it takes on the wire.
    pub fn size(&self) -> usize {
        self.message.header_frame_bytes + self.body_bytes
    }

    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn answer(self, result: SendResult) {
        // The caller may have left.
        let _ = self.reply.send(result);
    }
}

pub(super) fn answer_all(batch: Vec<Request>, result: &SendResult) {
    batch.into_iter().for_each(|request| request.answer(result.clone()));
}

/// What this connection has learned of limits that the server does not announce.
#[derive(Default)]
pub(super) struct LearnedLimits {
    largest_confirmed_body: usize,
    /// Routing keys that a topic permission has denied.
    denied: HashSet<ShortString>,
}

impl LearnedLimits {
    /// Takes from `waiting` the next messages that can safely share a batch.
    pub fn next_batch(&self, waiting: &mut Vec<Request>) -> Vec<Request> {
        let ordinary: Vec<_> =
            waiting.extract_if(.., |request| self.scope(request) == BatchScope::Any).collect();
        if !ordinary.is_empty() {
            return ordinary;
        }
        // Of the rest the largest goes first: its confirm shows that no other is too large.
        let largest = (0..waiting.len()).rev().max_by_key(|&index| waiting[index].body_bytes);
        let Some(largest) = largest else { return Vec::new() };
        if self.scope(&waiting[largest]) == BatchScope::Alone {
            return vec![waiting.remove(largest)];
        }
        let destination = waiting[largest].message.routing_key.clone();
        let belongs = |request: &mut Request| {
            request.message.routing_key == destination && self.scope(request) != BatchScope::Alone
        };
        waiting.extract_if(.., belongs).collect()
    }

    fn scope(&self, request: &Request) -> BatchScope {
        if request.body_bytes > self.largest_confirmed_body {
            BatchScope::Alone
        } else if self.denied.contains(&request.message.routing_key) {
            request.scope.max(BatchScope::SameDestination)
        } else {
            request.scope
        }
    }

    /// Answers a batch, given every confirm of its channel, in the order of the batch.
    pub fn answer_confirmed(
        &mut self,
        batch: Vec<Request>,
        confirms: &[Confirmation],
        exchange: &str,
    ) {
        // A return names its message only by id and routing key. If two messages share both, each
        // counts as returned: a needless resend is harmless, but a false acknowledgement loses an
        // event.
        let returned: HashSet<_> = confirms
            .iter()
            .filter_map(|confirm| match confirm {
                Confirmation::Ack(returned) | Confirmation::Nack(returned) => returned.as_ref(),
                Confirmation::NotRequested => None,
            })
            .map(|returned| (&returned.routing_key, returned.properties.message_id().as_ref()))
            .collect();
        for (request, confirm) in batch.into_iter().zip(confirms) {
            let Encoded { routing_key, id, .. } = &request.message;
            self.largest_confirmed_body = self.largest_confirmed_body.max(request.body_bytes);
            if !self.denied.is_empty() {
                self.denied.remove(routing_key);
            }
            let key = routing_key.as_str();
            let outcome = if returned.contains(&(routing_key, Some(id))) {
                Outcome::Unusable(format!(
                    "no queue is bound to the exchange {exchange:?} for the routing key {key:?}; \
                     bind one, or set accept_unroutable=true to drop such events"
                ))
            } else if confirm.is_ack() {
                Outcome::Acked
            } else {
                Outcome::Unusable(format!(
                    "a queue for the routing key {key:?} is full or down; drain it or raise its limit"
                ))
            };
            request.answer(SendResult::Final(outcome));
        }
    }

    /// What it means for each message of `batch` that the server closed their channel.
    pub fn classify_refusal(&mut self, batch: &[Request], refusal: &Refusal) -> SendResult {
        let mut destinations = batch.iter().map(|request| &request.message.routing_key);
        let first = destinations.next();
        let shared_destination = first.filter(|first| destinations.all(|other| other == *first));
        let unusable =
            |advice| SendResult::Final(Outcome::Unusable(format!("{refusal}; {advice}")));
        match refusal.code {
            NOT_FOUND => unusable("create the exchange, or let the relay provision it"),
            ACCESS_REFUSED if !refusal.text.contains("to topic '") => {
                unusable("let the user write to the exchange")
            }
            ACCESS_REFUSED => {
                let Some(destination) = shared_destination else {
                    return SendResult::Resend(BatchScope::SameDestination);
                };
                if self.denied.len() >= MAX_DENIED_REMEMBERED {
                    self.denied.clear();
                }
                self.denied.insert(destination.clone());
                unusable("extend the user's topic permissions")
            }
            _ if batch.len() > 1 => {
                // The size limit may have been lowered.
                self.largest_confirmed_body = 0;
                SendResult::Resend(BatchScope::Alone)
            }
            // The server announces no size limit, and another node's may be higher.
            PRECONDITION_FAILED => SendResult::Final(Outcome::Rejected {
                permanent: false,
                why: format!("{refusal}; change the event, or the server's limit"),
            }),
            _ => SendResult::Final(Outcome::Unknown(refusal.to_string())),
        }
    }
}
