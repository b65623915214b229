//! Drains that differ from the usual one in one way each, beside the usual one.

use std::time::Duration;

use super::backlog::{Backlog, Condition, USUAL_TIME_LIMIT};
use super::pairs;
use crate::events::Events;
use crate::lab::Lab;
use crate::options::{Broker, Database, USUAL_DELAY, chosen};
use crate::report::{Goal, Metric};

const USUAL: &str = "usual";
const MEGABYTE: usize = 1_000_000;
/// The largest payload that every broker's adapter takes.
const HUGE: usize = 31 << 20;

pub(super) async fn conditions(lab: &Lab) {
    let plan = Plan::new("Conditions", 400_000);
    plan.run(lab, |usual| {
        let snapshot = Variant::new("old snapshot open", Condition::OldSnapshot, usual);
        let mut variants = vec![snapshot.at_least(0.7, USUAL).repeated()];
        for delay in chosen(&lab.options.delay, &[USUAL_DELAY]) {
            let name = format!("{delay:?} delay to both servers");
            let distant = Variant::new(&name, Condition::DistantServers(delay), usual);
            variants.push(distant.at_least(0.85, USUAL).repeated());
        }
        variants
    })
    .await;
}

pub(super) async fn shapes(lab: &Lab) {
    let plan = Plan { usual_repeats: 1, ..Plan::new("Shapes", 200_000) };
    plan.run(lab, |usual| {
        let Events { count, bytes, aggregates, .. } = *usual;
        vec![
            Variant::sized("10 kB payloads", count / 20, 10_000, aggregates),
            Variant::sized("1 MB payloads", count / 2000, MEGABYTE, aggregates),
            Variant::sized("an aggregate each", 5 * count, bytes, 5 * count),
            Variant::new("skewed, Zipf", Condition::Usual, &usual.skewed()).at_least(0.5, USUAL),
        ]
    })
    .await;
}

pub(super) async fn lanes(lab: &Lab) {
    const HOT_ON_ONE: &str = "hot aggregate, 1 lane";
    let plan = Plan { usual_repeats: 1, ..Plan::new("Lanes", 320_000) };
    plan.run(lab, |usual| {
        let hot = Events::new(usual.count, usual.bytes, 1);
        let huge = Events::new((usual.count / 20_000).max(2), HUGE, usual.aggregates);
        vec![
            Variant::new("spread, 4 lanes", Condition::Lanes(4), usual),
            Variant::new("spread, 64 lanes", Condition::Lanes(64), usual),
            Variant::new(HOT_ON_ONE, Condition::Lanes(1), &hot).repeated(),
            Variant::new("hot aggregate, 16 lanes", Condition::Lanes(16), &hot)
                .at_least(1.0, HOT_ON_ONE)
                .repeated(),
            Variant {
                megabytes: 256.0,
                ..Variant::new("31 MiB, 8 lanes", Condition::Lanes(8), &huge)
            },
        ]
    })
    .await;
}

pub(super) async fn limits(lab: &Lab) {
    let time_limit = Duration::from_secs(60);
    let plan = Plan { fresh: true, time_limit, ..Plan::new("Limits", 500_000) };
    plan.run(lab, |usual| {
        let Events { count, bytes, aggregates, .. } = *usual;
        let double = lab.exactly(2 * count);
        vec![
            Variant::sized("1 MB payloads", count / 2000, MEGABYTE, aggregates),
            Variant::new("writer left open", Condition::OpenWriter, &double),
            Variant::new("held", Condition::Held, &double).at_least(0.5, USUAL),
            Variant::sized("hot aggregate", count * 3 / 5, bytes, 1)
                .with_goal(Metric::FreshDuring, Goal::Under(1000.0)),
            Variant::sized("pending", 10 * count, bytes, aggregates).at_least(0.9, USUAL),
        ]
    })
    .await;
}

/// One row of a case.
struct Variant {
    name: String,
    backlog: Backlog,
    repeats: usize,
    goal: Option<(Metric, Goal<'static>)>,
    /// The memory that the relay must stay under.
    megabytes: f64,
}

impl Variant {
    fn new(name: &str, condition: Condition, events: &Events) -> Self {
        let backlog = Backlog::under(condition, events);
        Self { name: name.into(), backlog, repeats: 1, goal: None, megabytes: 64.0 }
    }

    fn sized(name: &str, count: usize, bytes: usize, aggregates: usize) -> Self {
        Self::new(name, Condition::Usual, &Events::new(count.max(2), bytes, aggregates))
    }

    fn repeated(self) -> Self {
        Self { repeats: 3, ..self }
    }

    fn with_goal(self, metric: Metric, goal: Goal<'static>) -> Self {
        Self { goal: Some((metric, goal)), ..self }
    }

    /// It must reach `share` of the rate of the row named `of`.
    fn at_least(self, share: f64, of: &'static str) -> Self {
        self.with_goal(Metric::Rate, Goal::AtLeast(share, of))
    }

    fn can_run(&self, database: Database, broker: Broker) -> bool {
        if self.backlog.events.bytes == HUGE {
            // MariaDB, NATS and RabbitMQ can raise their limits only for the whole server.
            return database != Database::Mysql && broker == Broker::Kafka;
        }
        // There an open writer stops all others.
        (database, self.backlog.condition) != (Database::Sqlite, Condition::OpenWriter)
    }
}

struct Plan {
    title: &'static str,
    /// The size of the usual backlog, by which the others are scaled.
    events: usize,
    usual_repeats: usize,
    fresh: bool,
    time_limit: Duration,
}

impl Plan {
    fn new(title: &'static str, events: usize) -> Self {
        Self { title, events, usual_repeats: 3, fresh: false, time_limit: USUAL_TIME_LIMIT }
    }

    async fn run(self, lab: &Lab, variants: impl Fn(&Events) -> Vec<Variant>) {
        for (database, broker, pair) in pairs(lab) {
            let usual = lab.events(broker.pick(self.events, self.events, self.events / 8));
            let scenario = &format!("{}, {pair} ({})", self.title, usual.describe());
            let baseline = Variant::new(USUAL, Condition::Usual, &usual);
            let mut rows = vec![Variant { repeats: self.usual_repeats, ..baseline }];
            rows.extend(variants(&usual).into_iter().filter(|row| row.can_run(database, broker)));
            for Variant { name, backlog, .. } in &mut rows {
                backlog.fresh = self.fresh;
                backlog.time_limit = self.time_limit;
                if backlog.events.count != usual.count {
                    *name = format!("{name}, {} events", backlog.events.count);
                }
            }
            for round in lab.repeats(rows.iter().map(|row| row.repeats).max().unwrap_or(1)) {
                for row in rows.iter().filter(|row| lab.repeats(row.repeats).contains(&round)) {
                    lab.trial(scenario, &row.name, row.backlog.drain(lab, database, broker)).await;
                }
            }
            for row in &rows {
                let memory = (Metric::Memory, Goal::Under(row.megabytes));
                for (metric, goal) in row.goal.into_iter().chain([memory]) {
                    lab.report().judge(scenario, &row.name, metric, goal);
                }
            }
        }
    }
}
