use std::sync::Arc;
use std::time::Instant;

use super::Notice;
#[cfg(doc)]
use super::Pipeline;
use crate::Outgoing;
use crate::run::Ticket;
use crate::store::{Fetch, Write};

/// What a driver must do next.
#[derive(Debug)]
pub enum Command {
    /// Start this fetch, and pass the result to [`Pipeline::handle_fetch`].
    Fetch(Fetch),
    /// Start this write, and pass it and its result to [`Pipeline::handle_write`].
    Write(Write),
    /// Offer this run to [`Broker::send`](crate::Broker::send), and before anything else tell
    /// [`Pipeline::handle_offer`] how much was taken. The outcome goes to
    /// [`Pipeline::handle_outcome`].
    Offer(Ticket, Vec<Arc<Outgoing>>),
    /// Publish this, and pass the outcome to [`Pipeline::handle_outcome`].
    Publish(Ticket, Arc<Outgoing>),
    /// Probe the broker, and pass the result to [`Pipeline::handle_probe`].
    Probe,
    /// Log this, or tell whoever asked to know.
    Report(Notice),
    /// Poll again after the next result, or at this time if there is one.
    Wait(Option<Instant>),
    /// Drop whatever is under way, and give up the lease. The pipeline is finished.
    Finish,
}
