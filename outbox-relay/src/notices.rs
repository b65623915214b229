//! Logs the state machine's notices, and calls `on_dead`. Users' text is logged escaped.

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
                if self.repeats.admits("a destination was found unusable", why) {
                    warn!(?destination, cause = ?why, "a destination is unusable; its events wait until it works");
                }
            }
            Notice::DestinationOpened(destination) => {
                if self.repeats.admits("a destination began to work again", destination) {
                    info!(?destination, "a destination works again");
                }
            }
        }
    }

    fn report_stuck(&self, stuck: &Stuck) {
        let (event, cause) = (stuck.id.as_str(), &stuck.setback.error);
        let aggregate = format!("{}/{}", stuck.aggregate_type, stuck.aggregate_id);
        match stuck.setback.until {
            Until::OperatorActs => {
                if self.repeats.admits("an event died", cause) {
                    error!(
                        ?event,
                        ?aggregate,
                        ?cause,
                        "an event is dead and holds up its aggregate, but no other; \
                         mend the cause and run `outbox held retry`, or drop it with `outbox held discard`"
                    );
                }
            }
            Until::Skipped => {
                if self.repeats.admits("a dead event was skipped", cause) {
                    error!(?event, ?aggregate, ?cause, "an event is dead, and was skipped");
                }
            }
            Until::After(_) | Until::DestinationOpens(_) => {
                if self.repeats.admits("an event failed", cause) {
                    let attempts = stuck.setback.failures.attempts;
                    warn!(
                        ?event,
                        ?aggregate,
                        ?cause,
                        attempts,
                        "an event failed, and will be retried"
                    );
                }
                return;
            }
        }
        self.metrics.dead.inc();
        let outbox = self.fleet.as_ref().map_or("", |fleet| &fleet.outbox);
        if let Some(callback) = &self.on_dead
            && catch_unwind(AssertUnwindSafe(|| callback(outbox, stuck))).is_err()
        {
            error!(?event, "the dead-letter callback panicked");
        }
    }
}
