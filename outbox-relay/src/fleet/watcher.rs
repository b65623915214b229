//! Asks one database about its outboxes, and starts and stops their relays.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use outbox_core::StoreError::Misconfigured;
use outbox_core::store_set::{Listed, Surveyed, full_name};
use outbox_core::{Broker, StoreSet};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{Instrument, Span, debug, error, error_span, info};

use super::member::{Commons, Member};
use super::roster::{Entry, Page};
use super::{upkeep, windows};
use crate::link::Link;
use crate::metrics::Metrics;
use crate::shared::Shared;
use crate::supervisor::watch_broker;
use crate::{Health, deadline};

/// How soon it notices a new outbox, an operator's retry or resume, and another fleet.
const SURVEY_EVERY: Duration = Duration::from_millis(1500);
/// For this long after it has seen a pending event, it glances twice as often.
const BUSY_FOR: Duration = Duration::from_secs(1);
/// How many calls the relays, checks and purges have under way at once. That leaves the watcher's
/// own questions room among 16 connections.
const TURNS: usize = 10;

pub(super) type Members<S> = BTreeMap<Arc<str>, Member<<S as StoreSet>::Store>>;

pub(super) struct Watcher<S: StoreSet, B> {
    /// What its relays have in common. Its metrics are their sums.
    pub shared: Shared<S, Arc<B>>,
    pub turns: Arc<Semaphore>,
    health: Health,
    page: Arc<Page>,
    members: Mutex<Members<S>>,
}

impl<S: StoreSet + 'static, B: Broker + 'static> Watcher<S, B> {
    pub fn new(shared: Shared<S, Arc<B>>, health: Health, page: Arc<Page>) -> Self {
        let turns = Arc::new(Semaphore::new(TURNS));
        Self { shared, turns, health, page, members: Mutex::default() }
    }

    /// Runs until told when to stop by, and tells whether all that was sent was settled.
    pub async fn run(self, stop_by: watch::Receiver<Option<Instant>>) -> bool {
        let database = self.shared.store.database();
        let span = database.map_or_else(Span::none, |database| error_span!("relay", database));
        async { self.stop(self.watch(stop_by).await).await }.instrument(span).await
    }

    async fn watch(&self, mut stop_by: watch::Receiver<Option<Instant>>) -> Instant {
        info!(name = self.shared.name, "the relay has started");
        let (probed, broker_is_up) = watch::channel(false);
        let (surveyed, is_surveyed) = watch::channel(false);
        let told_to_stop = async { *stop_by.wait_for(Option::is_some).await.ok()? };
        tokio::select! {
            deadline = told_to_stop => deadline.unwrap_or_else(Instant::now),
            never = watch_broker(&self.shared, probed) => never,
            never = self.keep_ticking() => never,
            never = self.keep_surveying(surveyed) => never,
            never = self.keep_glancing(is_surveyed, &broker_is_up) => never,
            never = upkeep::check(self) => never,
            never = upkeep::report_alive(self, &broker_is_up) => never,
            never = upkeep::purge(self) => never,
        }
    }

    async fn stop(&self, deadline: Instant) -> bool {
        let relays = Vec::from_iter(self.members().values_mut().filter_map(|it| it.stop(deadline)));
        let settled = join_all(relays).await;
        self.add_up(&mut self.members());
        let Shared { store, name, metrics, repeats, .. } = &self.shared;
        if metrics.database_up.get() == 1
            && let Err(error) = deadline::store(deadline::LEASE_CALL, store.leave(name)).await
        {
            debug!(%error, "the heartbeats will lapse instead of being withdrawn");
        }
        repeats.finish();
        !settled.contains(&false)
    }

    pub fn members(&self) -> MutexGuard<'_, Members<S>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows that this task is being run, and that no relay is stuck in an adapter or a callback.
    async fn keep_ticking(&self) -> Instant {
        loop {
            if !self.members().values().any(Member::has_stalled) {
                self.health.set_progress(Some(Instant::now()));
            }
            let is_locked_out = self.health.blocked_by().is_some() || self.refuses_every_outbox();
            self.shared.metrics.set_locked_out("database", is_locked_out);
            self.shared.repeats.summarise();
            sleep(SURVEY_EVERY).await;
        }
    }

    fn refuses_every_outbox(&self) -> bool {
        let members = self.members();
        !members.is_empty() && members.values().all(|it| it.refusal().is_some())
    }

    async fn keep_glancing(
        &self,
        mut is_surveyed: watch::Receiver<bool>,
        broker_is_up: &watch::Receiver<bool>,
    ) -> Instant {
        let mut is_busy_until = Instant::now();
        loop {
            // It is the survey that reports an outage, and sees it end.
            drop(is_surveyed.wait_for(|is_surveyed| *is_surveyed).await);
            let began = Instant::now();
            // If it fails, relays go on as they are. They may have events to settle afterwards.
            if let Ok(pending) = deadline::store(deadline::STEP, self.shared.store.glance()).await {
                if !pending.is_empty() {
                    is_busy_until = began + BUSY_FOR;
                }
                self.steer(&BTreeSet::from_iter(pending), broker_is_up);
            }
            let idle_poll = self.shared.config.idle_poll;
            let pause = if began < is_busy_until { idle_poll / 2 } else { idle_poll };
            sleep_until(began + pause).await;
        }
    }

    fn steer(&self, pending: &BTreeSet<Arc<str>>, broker_is_up: &watch::Receiver<bool>) {
        let (mut members, now) = (self.members(), Instant::now());
        windows::share_out(members.values_mut().map(Member::claim).collect(), now);
        let commons = Commons { shared: &self.shared, broker_is_up, turns: &self.turns };
        for (name, member) in members.iter_mut() {
            member.steer(pending.contains(name), &commons, now);
        }
        self.add_up(&mut members);
    }

    /// Brings the database's figures up to date with those of its outboxes.
    fn add_up(&self, members: &mut Members<S>) {
        let Shared { metrics, bytes_in_memory, .. } = &self.shared;
        metrics.published.inc_by(members.values_mut().map(Member::newly_published).sum());
        metrics.lanes.set(members.values().map(|it| it.entry.metrics.lanes.get()).sum());
        bytes_in_memory.store(members.values().map(Member::bytes_in_memory).sum(), Relaxed);
    }

    async fn keep_surveying(&self, is_surveyed: watch::Sender<bool>) -> Instant {
        let Shared { store, metrics, repeats, .. } = &self.shared;
        let mut link = Link::new("database", &metrics.database_up);
        let mut shared_sources = BTreeSet::new();
        loop {
            let survey = async {
                self.enrol(deadline::store(deadline::STEP, store.list()).await?);
                deadline::store(deadline::STEP, store.survey()).await
            };
            let answer = survey.await;
            if let Err(error @ Misconfigured(_)) = &answer {
                self.health.note_failure(error);
            }
            is_surveyed.send_replace(answer.is_ok());
            if let Some(surveys) = link.note(answer, repeats) {
                self.warn_of_shared_sources(&surveys, &mut shared_sources);
                self.note(surveys);
            }
            sleep(SURVEY_EVERY).await;
        }
    }

    /// Takes in the outboxes that are new, and drops those that have gone.
    fn enrol(&self, listed: Vec<Listed<S::Store>>) {
        let (mut members, mut entries) = (self.members(), self.page.outboxes());
        let names = BTreeSet::from_iter(listed.iter().map(|it| it.name.clone()));
        for (name, _) in entries.extract_if(.., |name, _| !names.contains(name)) {
            members.remove(&name);
            info!(outbox = &*name, "an outbox has gone");
        }
        let is_first_list = entries.is_empty();
        for Listed { name, schema, store } in listed {
            if entries.contains_key(&name) {
                continue;
            }
            let database = self.shared.store.database();
            let span = error_span!(parent: None, "relay", database, outbox = &*name);
            let metrics = Metrics::default();
            let mut entry = Entry { health: Health::new(metrics.clone()), metrics, refusal: None };
            let config = self.shared.config.in_schema(schema.as_deref());
            match store.and_then(|it| Ok((it, config.map_err(|why| Misconfigured(why.into()))?))) {
                Ok((store, config)) => {
                    if !is_first_list {
                        info!(outbox = &*name, "found a new outbox");
                    }
                    let full_name = full_name(database, &name);
                    let mut member = Member::new(full_name, span, store, config, entry.clone());
                    member.purge_at = upkeep::first_purge(names.len());
                    members.insert(name.clone(), member);
                }
                Err(cause) => {
                    error!(parent: &span, %cause, "cannot use this outbox; its events stay in it");
                    entry.refusal = Some(cause);
                }
            }
            entries.insert(name, entry);
        }
        let is_any_usable = members.values().any(Member::is_usable);
        self.health.set_lacks_a_usable_outbox(!is_any_usable && !entries.is_empty());
        if is_first_list && !members.is_empty() {
            info!(outboxes = members.len(), "found outboxes");
        }
    }

    fn note(&self, surveys: Vec<Surveyed>) {
        let (mut members, mut entries) = (self.members(), self.page.outboxes());
        for (name, survey) in surveys {
            if let (Some(member), Some(entry)) = (members.get_mut(&name), entries.get_mut(&name)) {
                member.note_survey(survey, &self.shared.name, Instant::now());
                entry.refusal = member.refusal().cloned();
            }
        }
    }

    /// A schema that was copied from another has its source too.
    fn warn_of_shared_sources(&self, surveys: &[Surveyed], warned: &mut BTreeSet<String>) {
        let mut first_with = BTreeMap::new();
        for (name, survey) in surveys {
            let Ok(survey) = survey else { continue };
            let first = *first_with.entry(&survey.source).or_insert(name);
            if first != name && warned.insert(survey.source.clone()) {
                error!(
                    outbox = &**name,
                    other = &**first,
                    "two outboxes have one source, so consumers take their events for repeats if \
                     the ids are equal; run `outbox configure --source` on the newer one"
                );
            }
        }
        warned.retain(|source| first_with.contains_key(source));
    }
}

impl<S: StoreSet, B> Drop for Watcher<S, B> {
    fn drop(&mut self) {
        self.health.set_progress(None);
        self.shared.metrics.lanes.set(0);
    }
}
