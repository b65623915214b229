//! One outbox of a fleet, and the rules for when it has a relay.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use outbox_core::relay::Config;
use outbox_core::store_set::Survey;
use outbox_core::{Broker, Store, StoreError};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span, debug, info, warn};

use super::gated::{Gate, Gated};
use super::roster::Entry;
use super::windows::{Claim, Window};
use crate::Nudger;
use crate::shared::{InFleet, Shared};
use crate::supervisor::{HANDOVER, Supervisor};

/// How long a relay stays once its outbox has no work. It leaves before its next heartbeat.
const LINGER: Duration = Duration::from_millis(600);
/// Only a survey shows whether held events are left, so this is longer than the time between two.
const LINGER_FOR_HELD: Duration = Duration::from_secs(2);
/// How often a relay looks at held events, which may wait for hours for their destination.
const LOOK_ASIDE_EVERY: Duration = Duration::from_millis(500);
/// How long work is left to the fleet whose outbox it is, which may have just died. It is longer
/// than a relay that stands by takes to get a free lane.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a relay works on another fleet's outbox before it offers it back.
const STAND_IN_FOR: Duration = Duration::from_secs(5);

/// What the relays of one database have in common.
pub(super) struct Commons<'a, T, B> {
    pub shared: &'a Shared<T, Arc<B>>,
    pub broker_is_up: &'a watch::Receiver<bool>,
    pub turns: &'a Arc<Semaphore>,
}

pub(super) struct Member<S> {
    /// `[DATABASE/]OUTBOX`.
    name: String,
    pub span: Span,
    pub store: Arc<S>,
    /// With its `{schema}` filled in.
    config: Config,
    pub entry: Entry,
    /// The outcome of its last [check](Store::check), and of its last survey.
    checked: Option<Result<(), StoreError>>,
    surveyed: Option<Result<(), StoreError>>,
    /// This fleet is the first to serve it. See [`is_ours`].
    pub is_ours: bool,
    has_one_lane: bool,
    /// From when its held or scheduled events need a relay.
    due_at: Option<Instant>,
    demand: Demand,
    window: Window,
    relay: Option<Running>,
    published: u64,
    pub check_at: Option<Instant>,
    pub purge_at: Instant,
}

/// Whether the latest glances have found work, and since when they have all agreed.
#[derive(Clone, Copy)]
struct Demand {
    has_work: bool,
    since: Instant,
}

struct Running {
    /// It ends with whether all that it sent was settled.
    task: AbortOnDropHandle<bool>,
    /// `None` once it has been told to stop.
    stop: Option<oneshot::Sender<Instant>>,
    since: Instant,
    window: Window,
    gate: Arc<Gate>,
    woken_at: Instant,
    nudger: Nudger,
    bytes_in_memory: Box<dyn Fn() -> usize + Send>,
}

impl Running {
    fn stop(&mut self, deadline: Instant) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(deadline);
        }
    }
}

impl<S: Store + 'static> Member<S> {
    pub fn new(name: String, span: Span, store: S, config: Config, entry: Entry) -> Self {
        let now = Instant::now();
        Self {
            name,
            span,
            store: Arc::new(store),
            config,
            entry,
            checked: None,
            surveyed: None,
            is_ours: true,
            has_one_lane: true,
            due_at: None,
            demand: Demand { has_work: false, since: now },
            window: Window::Small,
            relay: None,
            published: 0,
            check_at: Some(now),
            purge_at: now,
        }
    }

    pub fn has_relay(&self) -> bool {
        self.relay.is_some()
    }

    /// Whether a relay could work on it, as far as is known.
    pub fn is_usable(&self) -> bool {
        self.checked == Some(Ok(())) && self.problem().is_none()
    }

    pub fn has_stalled(&self) -> bool {
        self.relay.as_ref().is_some_and(|it| !it.task.is_finished() && !self.entry.health.alive())
    }

    /// How many events have been published since the last call.
    pub fn newly_published(&mut self) -> u64 {
        let published = self.entry.metrics.published.get();
        published - std::mem::replace(&mut self.published, published)
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.relay.as_ref().map_or(0, |relay| (relay.bytes_in_memory)())
    }

    fn problem(&self) -> Option<&StoreError> {
        [&self.checked, &self.surveyed].into_iter().flatten().find_map(|it| it.as_ref().err())
    }

    /// Its problem, if that needs a person.
    pub fn refusal(&self) -> Option<&StoreError> {
        self.problem().filter(|problem| matches!(problem, StoreError::Misconfigured(_)))
    }

    pub fn note_check(&mut self, outcome: Result<(), StoreError>) {
        self.logging_change(|member| member.checked = Some(outcome));
    }

    pub fn note_survey(&mut self, outcome: Result<Survey, StoreError>, me: &str, now: Instant) {
        self.due_at = None;
        if let Ok(survey) = &outcome {
            self.is_ours = is_ours(&survey.source, me, &survey.relays);
            self.has_one_lane = survey.lanes == 1;
            let wait =
                if survey.has_held_work { Some(Duration::ZERO) } else { survey.next_scheduled };
            self.due_at = wait.and_then(|wait| now.checked_add(wait));
            // It may have been restored or made anew.
            if matches!(self.surveyed, Some(Err(_))) {
                self.check_at = Some(now);
            }
        }
        // Its relay is turned away, which a survey over older connections may not be.
        if self.entry.health.blocked_by().is_some() {
            self.check_at.get_or_insert(now);
        }
        self.logging_change(|member| member.surveyed = Some(outcome.map(drop)));
    }

    fn logging_change(&mut self, change: impl FnOnce(&mut Self)) {
        let had_problem = self.problem().is_some();
        change(self);
        let _in_its_span = self.span.enter();
        match (had_problem, self.problem()) {
            (false, Some(cause)) => warn!(%cause, "cannot use this outbox; its events stay in it"),
            (true, None) => info!("this outbox can be used again"),
            _ => {}
        }
    }

    pub fn claim(&mut self) -> Claim<'_> {
        let relay = self.relay.as_ref();
        Claim {
            granted: &mut self.window,
            running: relay.map(|relay| (relay.window, relay.since)),
            is_behind: relay.is_some_and(|it| it.gate.is_behind() && !it.gate.is_failing()),
        }
    }

    /// Takes the result of a glance, and starts, wakes or stops its relay.
    pub fn steer<T, B: Broker + 'static>(
        &mut self,
        has_pending: bool,
        commons: &Commons<T, B>,
        now: Instant,
    ) {
        let has_work = has_pending || self.due_at.is_some_and(|at| at <= now);
        if has_work != self.demand.has_work {
            self.demand = Demand { has_work, since: now };
        }
        // Each fleet takes its share of several lanes, so all of them serve such an outbox at once.
        let is_anothers = !self.is_ours && self.has_one_lane;
        if let Some(ended) = self.relay.take_if(|relay| relay.task.is_finished())
            && ended.window == self.window
        {
            // It did not stop to change its window, so it starts afresh.
            self.window = Window::Small;
            self.demand.since = now;
        }
        let lasted = now - self.demand.since;
        let Some(relay) = &mut self.relay else {
            if !has_work || !*commons.broker_is_up.borrow() {
                self.window = Window::Small;
            } else if !is_anothers || lasted >= PATIENCE {
                self.start(commons, now);
            }
            return;
        };
        if has_pending || (has_work && now - relay.woken_at >= LOOK_ASIDE_EVERY) {
            relay.woken_at = now;
            relay.gate.open();
            relay.nudger.nudge();
        }
        let linger = if relay.gate.has_met_held_events() { LINGER_FOR_HELD } else { LINGER };
        let is_idle = !has_work && lasted >= linger;
        let has_stood_in = is_anothers
            && now - relay.since >= STAND_IN_FOR
            && self.entry.metrics.lanes.get() > 0
            && !relay.gate.is_failing();
        if (is_idle || has_stood_in || relay.window != self.window) && !relay.gate.is_leasing() {
            relay.stop(now + HANDOVER);
        }
    }

    fn start<T, B: Broker + 'static>(&mut self, commons: &Commons<T, B>, now: Instant) {
        let fleet = commons.shared;
        let broker_is_up = commons.broker_is_up.clone();
        let (gate, nudger) = (Arc::<Gate>::default(), Nudger::new());
        let shared = Arc::new(Shared {
            store: Gated::new(self.store.clone(), gate.clone(), commons.turns.clone()),
            broker: fleet.broker.clone(),
            config: Arc::new(self.window.apply_to(&self.config)),
            wire: fleet.wire.clone(),
            name: fleet.name.clone(),
            fleet: Some(InFleet { outbox: self.name.clone(), broker_is_up }),
            metrics: self.entry.metrics.clone(),
            on_dead: fleet.on_dead.clone(),
            repeats: Default::default(),
            busy_since: Default::default(),
            bytes_in_memory: Default::default(),
        });
        debug!(parent: &self.span, window = ?self.window, "starting a relay");
        let health = self.entry.health.clone();
        health.set_progress(Some(now));
        let supervisor = Supervisor::new(shared.clone(), health, nudger.clone(), self.is_usable());
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(supervisor.run(stopped).instrument(self.span.clone()));
        self.relay = Some(Running {
            task: AbortOnDropHandle::new(task),
            stop: Some(stop),
            since: now,
            window: self.window,
            gate,
            woken_at: now,
            nudger,
            bytes_in_memory: Box::new(move || shared.bytes_in_memory.load(Relaxed)),
        });
    }

    /// Tells its relay to stop. The future tells whether all that it sent was settled.
    pub fn stop(&mut self, deadline: Instant) -> Option<impl Future<Output = bool> + use<S>> {
        let mut relay = self.relay.take()?;
        relay.stop(deadline);
        Some(relay.task.map(|ended| ended.unwrap_or(false)))
    }
}

/// Whether `me` is the first choice for an outbox, among its live relays.
///
/// Every fleet ranks them alike, each outbox differently, and a relay that comes or goes moves only
/// its own share. If two fleets disagree, the lease decides.
fn is_ours(source: &str, me: &str, relays: &[String]) -> bool {
    let rank = |relay: &str| {
        let mut hasher = DefaultHasher::new();
        (source, relay).hash(&mut hasher);
        hasher.finish()
    };
    relays.iter().all(|other| rank(other) <= rank(me))
}
