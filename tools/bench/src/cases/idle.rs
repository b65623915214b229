//! What a relay with nothing to do costs.

use std::time::{Duration, Instant};

use anyhow::Result;
use outbox_sql::Configure;
use tokio::time::sleep;

use super::live::servers;
use super::pairs;
use crate::lab::Lab;
use crate::options::{Broker, Database};
use crate::proxy::intercept;
use crate::relay::{Mode, Route, Running};
use crate::report::{Figures, Goal, Metric};

const MANY_LANES: &str = "outbox, polling, 64 lanes";

pub(super) async fn run(lab: &Lab) {
    for (database, broker, pair) in pairs(lab) {
        let scenario = &format!("Idle, {pair}");
        for _ in lab.repeats(1) {
            let modes = Mode::all_on(database).map(|mode| (mode.name(), mode, None));
            for (name, mode, lanes) in modes.chain([(MANY_LANES, Mode::Polling, Some(64))]) {
                let idle = Idle { database, broker, mode, lanes };
                let trial = async {
                    // Apart, or an embedded relay would be charged for the proxy's CPU.
                    let mut figures = lab.scope(idle.measure(lab, Cost::Cpu)).await?;
                    if database != Database::Sqlite {
                        figures.extend(idle.measure(lab, Cost::Traffic).await?);
                    }
                    Ok(figures)
                };
                lab.trial(scenario, name, trial).await;
            }
        }
        let goal = Goal::AtMost(2.0, Mode::Polling.name());
        lab.report().judge(scenario, MANY_LANES, Metric::IdleRequests, goal);
    }
}

struct Idle {
    database: Database,
    broker: Broker,
    mode: Mode,
    lanes: Option<u32>,
}

enum Cost {
    Cpu,
    Traffic,
}

impl Idle {
    async fn measure(&self, lab: &Lab, cost: Cost) -> Result<Figures> {
        let (db, destination) = servers(lab, self.database, self.broker).await?;
        db.configure(&Configure { lanes: self.lanes, ..Configure::default() }).await?;
        let mut route = Route::new(&db, &destination);
        let (proxy, seconds) = match cost {
            Cost::Traffic => (Some(intercept(&mut route.database, Duration::ZERO).await?), 2),
            // CPU time comes in ticks of 10 ms, and needs longer to show.
            Cost::Cpu => (None, 4),
        };
        let relay = Running::ready(lab, self.mode, &db, &route).await?;
        let totals = || -> Result<Figures> {
            Ok(match &proxy {
                Some(proxy) => vec![
                    (Metric::IdleRequests, proxy.requests() as f64),
                    (Metric::IdleBytes, proxy.request_bytes() as f64),
                ],
                None => vec![(Metric::IdleCpu, relay.usage()?.cpu_seconds * 100.0)],
            })
        };
        each_second(lab.options.duration.unwrap_or(Duration::from_secs(seconds)), totals).await
    }
}

/// By how much `totals` rise in a second, over `span`.
pub(super) async fn each_second(
    span: Duration,
    totals: impl Fn() -> Result<Figures>,
) -> Result<Figures> {
    // Polling slows down first.
    sleep(Duration::from_secs(1)).await;
    let (before, start) = (totals()?, Instant::now());
    sleep(span).await;
    let seconds = start.elapsed().as_secs_f64();
    let pairs = totals()?.into_iter().zip(before);
    Ok(pairs.map(|((metric, now), (_, then))| (metric, (now - then) / seconds)).collect())
}
