//! Telling people what the state machine noticed. Users' text is logged escaped.

use std::panic::{AssertUnwindSafe, catch_unwind};

use outbox_core::relay::{Notice, Stuck};
use outbox_core::store::Until;
use tracing::{error, info, warn};

use crate::shared::Shared;

impl<S, B> Shared<S, B> {
    pub fn report(&self, notice: &Notice) {
        match notice {
            Notice::Stuck(stuck) => self.report_stuck(stuck),
            Notice::DestinationClosed { destination, why } => {
                warn!(?destination, cause = ?why, "a destination is unusable; its events wait until it works");
            }
            Notice::DestinationOpened(destination) => {
                info!(?destination, "a destination works again")
            }
        }
    }

    fn report_stuck(&self, stuck: &Stuck) {
        let (event, cause) = (stuck.id.as_str(), &stuck.setback.error);
        let aggregate = format!("{}/{}", stuck.aggregate_type, stuck.aggregate_id);
        match stuck.setback.until {
            Until::OperatorActs => error!(
                ?event,
                ?aggregate,
                ?cause,
                "an event is dead and holds up its aggregate, but no other; \
                 mend the cause and run `outbox held retry`, or drop it with `outbox held discard`"
            ),
            Until::Skipped => {
                error!(?event, ?aggregate, ?cause, "an event is dead, and was skipped")
            }
            Until::After(_) | Until::DestinationOpens(_) => {
                let attempts = stuck.setback.failures.attempts;
                return warn!(
                    ?event,
                    ?aggregate,
                    ?cause,
                    attempts,
                    "an event failed, and will be retried"
                );
            }
        }
        self.metrics.dead.inc();
        if let Some(callback) = &self.on_dead
            && catch_unwind(AssertUnwindSafe(|| callback(stuck))).is_err()
        {
            error!(?event, "the dead-letter callback panicked");
        }
    }
}
