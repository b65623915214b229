//! What all cases share: running a trial, waiting, and cleaning up.

use std::cell::{RefCell, RefMut};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::LocalBoxFuture;
use tokio::time::{sleep, timeout};

use crate::events::Events;
use crate::options::Options;
use crate::report::{Figures, Report};

/// How long anything may go without progress.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// One run of the benchmark: its options, its report so far, and what it has yet to clean up.
pub struct Lab {
    pub(crate) options: Options,
    start: Instant,
    report: RefCell<Report>,
    cleanups: RefCell<Vec<LocalBoxFuture<'static, Result<()>>>>,
}

impl Lab {
    /// Touches nothing yet.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            start: Instant::now(),
            report: RefCell::default(),
            cleanups: RefCell::default(),
        }
    }

    /// Runs `work`, and then removes from the servers what it created, even if it failed.
    pub fn scope<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // Boxed at once, here and below: nested in each other, these futures overflow the stack.
        let work = Box::pin(work);
        async move {
            let outer = self.cleanups.borrow().len();
            let mut result = work.await;
            while self.cleanups.borrow().len() > outer {
                let Some(cleanup) = self.cleanups.borrow_mut().pop() else { break };
                let cleaned = patiently(cleanup).await.context("cannot clean up");
                result = result.and_then(|value| cleaned.map(|()| value));
            }
            result
        }
    }

    /// Runs `cleanup` at the end of the current scope.
    pub(crate) fn defer(&self, cleanup: impl Future<Output = Result<()>> + 'static) {
        self.cleanups.borrow_mut().push(Box::pin(cleanup));
    }

    /// Whether `contender` was asked for, and has not failed in this scenario.
    pub(crate) fn wants(&self, scenario: &str, contender: &str) -> bool {
        let (only, name) = (&self.options.only, contender.to_lowercase());
        (only.is_empty() || only.iter().any(|word| name.contains(&word.to_lowercase())))
            && !self.report().has_failed(scenario, contender)
    }

    /// Runs one trial and records its figures. A failure is recorded too, and the run goes on.
    pub(crate) fn trial(
        &self,
        scenario: &str,
        contender: &str,
        work: impl Future<Output = Result<Figures>>,
    ) -> impl Future<Output = ()> {
        let work = Box::pin(work);
        async move {
            if !self.wants(scenario, contender) {
                return;
            }
            let start = Instant::now();
            let result = self.scope(work).await;
            self.record(scenario, contender, start, result);
        }
    }

    /// Runs `work` that trials depend on, in a scope of its own. A failure is recorded.
    pub(crate) fn prepared<T>(
        &self,
        scenario: &str,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Option<T>> {
        let work = Box::pin(work);
        async move {
            let start = Instant::now();
            let result = self.scope(work).await;
            if result.is_ok() {
                self.log(scenario, what, start, "ready");
            }
            result.map_err(|error| self.record(scenario, what, start, Err(error))).ok()
        }
    }

    fn record(&self, scenario: &str, contender: &str, start: Instant, result: Result<Figures>) {
        let summary = self.report().record(scenario, contender, result);
        self.log(scenario, contender, start, &summary);
        // So a run that is killed keeps its figures. The save that ends each case reports a failure.
        let _ = self.save();
    }

    fn log(&self, scenario: &str, contender: &str, start: Instant, summary: &str) {
        let (all, own) = (self.start.elapsed().as_secs(), start.elapsed().as_secs_f64());
        eprintln!(
            "[{:2}:{:02}, {own:5.1} s] {scenario}: {contender}: {summary}",
            all / 60,
            all % 60
        );
    }

    pub(crate) fn report(&self) -> RefMut<'_, Report> {
        self.report.borrow_mut()
    }

    pub(crate) fn save(&self) -> Result<()> {
        let out = &self.options.out;
        self.report().save(out).with_context(|| format!("cannot write the report to {out:?}"))
    }

    pub(crate) fn repeats(&self, usual: usize) -> std::ops::Range<usize> {
        0..self.options.repeats.unwrap_or(usual)
    }

    /// The events asked for, or `usual` many.
    pub(crate) fn events(&self, usual: usize) -> Events {
        self.exactly(self.options.events.unwrap_or(usual))
    }

    pub(crate) fn exactly(&self, count: usize) -> Events {
        Events::new(count, self.options.payload, self.options.aggregates)
    }
}

/// A name for a database or a destination that no other run uses.
pub(crate) fn unique_name() -> String {
    format!("bench{:010x}", fastrand::u64(..1 << 40))
}

pub(crate) fn server_url(variable: &str) -> Result<url::Url> {
    let url = std::env::var(variable).with_context(|| {
        format!("{variable} is not set; run this through scripts/bench or scripts/test")
    })?;
    url.parse().with_context(|| format!("{variable} is not a URL"))
}

pub(crate) fn patiently<T, E: Into<anyhow::Error>>(
    call: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T>> {
    let call = timeout(PATIENCE, Box::pin(call));
    async { call.await.context("a server does not answer")?.map_err(Into::into) }
}

pub(crate) async fn until(what: &str, mut done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !done().await? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// How a count rose to its goal.
pub(crate) struct Progress {
    /// How long it stayed at zero.
    pub first: Duration,
    /// Its rise a second from then on.
    pub rate: f64,
    /// Where it stood at the end.
    pub reached: usize,
}

/// Polls `count` until it reaches `goal`: often at the two ends, which are timed, and seldom in
/// between, when polling would take CPU from the contender.
pub(crate) async fn watch(
    goal: usize,
    count: impl AsyncFnMut() -> Result<usize>,
) -> Result<Progress> {
    watch_for(Duration::MAX, goal, count).await
}

/// Like [`watch`], but ends short of the goal once `count` has been above zero for `limit`.
pub(crate) async fn watch_for(
    limit: Duration,
    goal: usize,
    mut count: impl AsyncFnMut() -> Result<usize>,
) -> Result<Progress> {
    let start = Instant::now();
    let (mut first, mut latest) = (None, (Duration::ZERO, 0));
    loop {
        let seen = count().await?;
        let now = start.elapsed();
        if seen > latest.1 {
            latest = (now, seen);
        }
        ensure!(now - latest.0 < PATIENCE, "stalled at {seen} of {goal} events");
        let mut pause = 0.005;
        if seen > 0 {
            let (since, base) = *first.get_or_insert((now, seen));
            let rate = match seen.saturating_sub(base) {
                0 => seen as f64 / now.as_secs_f64(),
                rise => rise as f64 / (now - since).as_secs_f64(),
            };
            if seen >= goal || (seen > base && now - since >= limit) {
                return Ok(Progress { first: since, rate, reached: seen });
            }
            // Until the rate is known, a pause is no longer than the time that has been measured.
            let remaining = (goal - seen) as f64 / rate;
            pause = (remaining / 4.0).min((now - since).as_secs_f64()).clamp(pause, 0.2);
        }
        sleep(Duration::from_secs_f64(pause)).await;
    }
}
