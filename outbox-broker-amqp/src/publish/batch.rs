//! Which messages share a channel, and what the server's answer means for each.
//!
//! RabbitMQ refuses a message by closing its channel, which leaves the whole batch in doubt. So a
//! message that may be refused travels apart.

use std::collections::HashSet;

use lapin::Confirmation;
use lapin::types::ShortString;
use outbox_core::Outcome;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::connection::{ACCESS_REFUSED, NOT_FOUND, PRECONDITION_FAILED, Refusal};
use crate::wire::Encoded;

const MAX_DENIED_REMEMBERED: usize = 4_096;

/// With whom a message may share a batch, from the widest to the narrowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Company {
    Any,
    SameDestination,
    Alone,
}

#[derive(Clone)]
pub(super) enum Verdict {
    Final(Outcome),
    /// Its channel was closed, perhaps for another message's fault.
    Resend(Company),
}

pub(super) struct Request {
    pub message: Encoded,
    /// Kept apart, because sending takes the body out of `message`.
    body_bytes: usize,
    company: Company,
    reply: oneshot::Sender<Verdict>,
    _permit: OwnedSemaphorePermit,
}

impl Request {
    pub fn new(
        message: Encoded,
        company: Company,
        permit: OwnedSemaphorePermit,
        reply: oneshot::Sender<Verdict>,
    ) -> Self {
        Self { body_bytes: message.body.len(), message, company, reply, _permit: permit }
    }

    pub fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn answer(self, verdict: Verdict) {
        // The caller may have left.
        let _ = self.reply.send(verdict);
    }
}

pub(super) fn answer_all(batch: Vec<Request>, verdict: &Verdict) {
    batch.into_iter().for_each(|request| request.answer(verdict.clone()));
}

/// What this connection has learned of limits that the server does not announce.
#[derive(Default)]
pub(super) struct Experience {
    largest_confirmed_body: usize,
    denied: HashSet<ShortString>,
}

impl Experience {
    /// Takes from `waiting` the next messages that can safely travel together.
    pub fn next_batch(&self, waiting: &mut Vec<Request>) -> Vec<Request> {
        let ordinary: Vec<_> =
            waiting.extract_if(.., |request| self.company(request) == Company::Any).collect();
        // The largest goes first, because its confirm vouches for the size of all the others.
        let largest = (0..waiting.len()).rev().max_by_key(|&index| waiting[index].body_bytes);
        let Some(largest) = largest.filter(|_| ordinary.is_empty()) else { return ordinary };
        if self.company(&waiting[largest]) == Company::Alone {
            return vec![waiting.remove(largest)];
        }
        let destination = waiting[largest].message.routing_key.clone();
        let belongs = |request: &mut Request| {
            request.message.routing_key == destination && self.company(request) != Company::Alone
        };
        waiting.extract_if(.., belongs).collect()
    }

    fn company(&self, request: &Request) -> Company {
        if request.body_bytes > self.largest_confirmed_body {
            Company::Alone
        } else if self.denied.contains(&request.message.routing_key) {
            request.company.max(Company::SameDestination)
        } else {
            request.company
        }
    }

    /// Answers a batch, given every confirm of its channel, in the order of the batch.
    pub fn confirmed(&mut self, batch: Vec<Request>, confirms: &[Confirmation], exchange: &str) {
        // Twins in id and routing key share the blame: resending is safe, and settling is not.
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
            request.answer(Verdict::Final(outcome));
        }
    }

    /// What it means for each message of `batch` that the server closed their channel.
    pub fn refused(&mut self, batch: &[Request], refusal: &Refusal) -> Verdict {
        let mut destinations = batch.iter().map(|request| &request.message.routing_key);
        let first = destinations.next();
        let shared_destination = first.filter(|first| destinations.all(|other| other == *first));
        let unusable = |advice| Verdict::Final(Outcome::Unusable(format!("{refusal}; {advice}")));
        match refusal.code {
            NOT_FOUND => unusable("create the exchange, or let the relay provision it"),
            ACCESS_REFUSED if !refusal.text.contains("to topic '") => {
                unusable("let the user write to the exchange")
            }
            ACCESS_REFUSED => {
                let Some(destination) = shared_destination else {
                    return Verdict::Resend(Company::SameDestination);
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
                Verdict::Resend(Company::Alone)
            }
            // The server announces no size limit, and another node's may be higher.
            PRECONDITION_FAILED => Verdict::Final(Outcome::Rejected {
                permanent: false,
                why: format!("{refusal}; change the event, or the server's limit"),
            }),
            _ => Verdict::Final(Outcome::Unknown(refusal.to_string())),
        }
    }
}
