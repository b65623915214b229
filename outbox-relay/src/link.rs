use std::fmt::Display;

use prometheus_client::metrics::gauge::Gauge;
use tracing::{info, warn};

use crate::repeats::Repeats;

/// Logs an outage when it begins, changes and ends, and not on every try.
pub(crate) struct Link {
    server: &'static str,
    up: Gauge,
    problem: Option<String>,
}

impl Link {
    pub fn new(server: &'static str, up: &Gauge) -> Self {
        Self { server, up: up.clone(), problem: None }
    }

    pub fn note<T>(&mut self, answer: Result<T, impl Display>, repeats: &Repeats) -> Option<T> {
        let problem = answer.as_ref().err().map(ToString::to_string);
        match &problem {
            _ if problem == self.problem => {}
            // An outage's cause may read differently on each try.
            Some(cause)
                if self.problem.is_some() && !repeats.admits("an outage changed", cause) => {}
            Some(cause) => {
                warn!(%cause, "waiting for the {}; events stay in the outbox", self.server)
            }
            None => info!("the {} is back", self.server),
        }
        self.up.set(i64::from(problem.is_none()));
        self.problem = problem;
        answer.ok()
    }
}
