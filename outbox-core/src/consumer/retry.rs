//! What a failure costs a message, and when it is tried again. The rules are the same whether the
//! message came from the broker or from the inbox.

use std::time::Duration;

use super::Config;
use crate::inbox::{Deferral, Tries};

/// A longer wait is spent in the inbox, where it takes no memory and outlasts a restart.
const LONGEST_WAIT_IN_MEMORY: Duration = Duration::from_secs(1);

/// In an outage, transactions soon cannot even begin. So a message with this many failures that
/// spent no attempt is likely their cause, and moves to where an operator can see it.
const MOST_FREE_FAILURES_IN_MEMORY: u32 = 3;

/// Why a job failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failed {
    /// The kind of failure, which is all that a decision depends on.
    pub fault: Fault,
    /// The cause, for an operator.
    pub why: String,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The handler failed, and may succeed next time.
    Transient,
    /// The message can never be handled as it is.
    Permanent,
    /// The handler took too long.
    TimedOut,
    /// Something that the handler needs is down. It may say how long to wait.
    Unavailable(Option<Duration>),
    /// The database failed while the handler ran, or at its commit. The handler may be the cause.
    Interrupted,
    /// The inbox's own statements failed, which are the same for every message.
    Outage,
    /// The database answers, but will not store this message.
    Unparkable,
}

/// Adds a failure to a message's earlier `tries`, and decides when it is due again.
pub(super) fn defer(config: &Config, mut tries: Tries, failed: Failed, random: u64) -> Deferral {
    let spends_an_attempt = match failed.fault {
        Fault::Transient | Fault::Permanent => true,
        // A connection that has gone silent looks just like a handler that hangs. The next try
        // tells them apart: it reaches the handler only if the database answers.
        Fault::TimedOut => tries.timeouts > 0,
        Fault::Unavailable(_) | Fault::Interrupted | Fault::Outage | Fault::Unparkable => false,
    };
    tries.failures = tries.failures.saturating_add(1);
    tries.attempts = tries.attempts.saturating_add(spends_an_attempt.into());
    tries.timeouts = tries.timeouts.saturating_add((failed.fault == Fault::TimedOut).into());
    let retry_in = match failed.fault {
        Fault::Permanent => None,
        Fault::Unavailable(Some(wait)) => Some(wait),
        _ if spends_an_attempt && tries.attempts >= config.park_after => None,
        _ => Some(config.backoff.delay(tries.failures, random)),
    };
    Deferral { why: failed.why, tries, retry_in }
}

/// How long a message from the broker waits in memory. `None` if it moves to the inbox instead.
pub(super) fn wait_in_memory(fault: Fault, deferral: &Deferral) -> Option<Duration> {
    let Tries { failures, attempts, .. } = deferral.tries;
    let may_last = matches!(fault, Fault::Unavailable(_))
        || failures.saturating_sub(attempts) >= MOST_FREE_FAILURES_IN_MEMORY;
    deferral.retry_in.filter(|wait| !may_last && *wait <= LONGEST_WAIT_IN_MEMORY)
}
