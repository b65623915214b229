//! What an outbox needs even while it has no relay. Each of these runs until it is dropped, and
//! uses one connection at a time.

use std::time::Duration;

use outbox_core::{Broker, Store, StoreSet};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{Instrument, debug};

use super::gated::in_turn;
use super::watcher::Watcher;
use crate::shared::Shared;
use crate::{deadline, purge};

/// How often to see whether there is something to do. It asks no server.
const IDLE: Duration = Duration::from_millis(100);
const CHECK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// A pass over history takes dozens of round trips even if it finds nothing. So an outbox rests for
/// this long for each of the others, and the database sees about one pass in this time.
const BETWEEN_PASSES: Duration = Duration::from_secs(10);
/// A store that asks for this much rest has finished a pass.
const FINISHED: Duration = Duration::from_secs(30);

/// Checks each new outbox, so that a mistake shows before it has events, and so that its relays
/// start without a check of their own.
pub(super) async fn check<S: StoreSet + 'static, B: Broker + 'static>(
    watcher: &Watcher<S, B>,
) -> Instant {
    loop {
        let next = {
            let members = watcher.members();
            let waiting = members.iter().filter_map(|(name, it)| Some((it.check_at?, name, it)));
            let due = waiting.min_by_key(|(at, ..)| *at).filter(|(at, ..)| *at <= Instant::now());
            due.map(|(_, name, member)| (name.clone(), member.store.clone()))
        };
        let Some((name, store)) = next.filter(|_| watcher.shared.metrics.database_up.get() == 1)
        else {
            sleep(IDLE).await;
            continue;
        };
        let outcome =
            in_turn(&watcher.turns, deadline::store(deadline::LEASE_CALL, store.check())).await;
        let (mut members, now) = (watcher.members(), Instant::now());
        let Some(member) = members.get_mut(&name) else { continue };
        let was_usable = member.is_usable();
        member.check_at = outcome.is_err().then_some(now + CHECK_AGAIN_AFTER);
        member.note_check(outcome);
        // The cause may be a password or a grant that the idle ones need too.
        if was_usable && member.refusal().is_some() {
            for other in members.values_mut() {
                other.check_at.get_or_insert(now);
            }
        }
    }
}

/// Sends the heartbeats of the outboxes that have no relay to do it, so that `outbox status` and
/// other fleets see this one. Like a relay, it sends none while its broker is down.
pub(super) async fn report_alive<S: StoreSet + 'static, B: Broker + 'static>(
    watcher: &Watcher<S, B>,
    broker_is_up: &watch::Receiver<bool>,
) -> Instant {
    let Shared { store, name, config, .. } = &watcher.shared;
    loop {
        let next = Instant::now() + config.lease / 3;
        let idle = {
            let members = watcher.members();
            let idle = members.iter().filter(|(_, it)| it.is_usable() && !it.has_relay());
            Vec::from_iter(idle.map(|(name, _)| name.clone()))
        };
        if idle.is_empty() || !*broker_is_up.borrow() {
            sleep(IDLE.min(config.lease / 3)).await;
            continue;
        }
        let report = store.report_alive(name, config.lease, &idle);
        if let Err(error) = deadline::store(deadline::LEASE_CALL, report).await {
            debug!(%error, "cannot send the heartbeats");
        }
        sleep_until(next).await;
    }
}

/// When to start on the history of a new outbox, which is one of `count`.
pub(super) fn first_purge(count: usize) -> Instant {
    Instant::now() + purge::FIRST_DELAY + rest_among(count).mul_f64(fastrand::f64())
}

fn rest_among(count: usize) -> Duration {
    BETWEEN_PASSES * count.saturating_sub(1) as u32
}

/// Removes the expired history of the outboxes that are this fleet's.
pub(super) async fn purge<S: StoreSet + 'static, B: Broker + 'static>(
    watcher: &Watcher<S, B>,
) -> Instant {
    loop {
        let next = {
            let members = watcher.members();
            let ours = members.iter().filter(|(_, it)| it.is_ours && it.is_usable());
            let first = ours.min_by_key(|(_, member)| member.purge_at);
            first.map(|(name, it)| (it.purge_at, name.clone(), it.store.clone(), it.span.clone()))
        };
        let Some((at, name, store, span)) = next.filter(|(at, ..)| *at <= Instant::now() + IDLE)
        else {
            sleep(IDLE).await;
            continue;
        };
        sleep_until(at).await;
        let rest = in_turn(&watcher.turns, purge::step(&*store)).instrument(span).await;
        let mut members = watcher.members();
        let rest = if rest >= FINISHED { rest.max(rest_among(members.len())) } else { rest };
        if let Some(member) = members.get_mut(&name) {
            member.purge_at = Instant::now() + rest;
        }
    }
}
