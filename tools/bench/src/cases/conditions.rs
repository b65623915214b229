//! Drains that differ from the usual one in one way each, beside the usual one.

use super::backlog::{Backlog, Condition};
use super::pairs;
use crate::events::Events;
use crate::lab::Lab;
use crate::options::Database;
use crate::report::{Goal, Metric};

const USUAL: &str = "usual";
const MEGABYTE: usize = 1_000_000;

/// What differs, and the share of the usual rate that it must reach.
type Variant = (&'static str, Backlog, Option<f64>);

fn under(condition: Condition, events: &Events) -> Backlog {
    Backlog { condition, ..Backlog::of(events.clone()) }
}

/// `count` events like `usual`, of another size or over another number of aggregates.
fn like(usual: &Events, count: usize, bytes: Option<usize>, aggregates: Option<usize>) -> Backlog {
    let (bytes, aggregates) =
        (bytes.unwrap_or(usual.bytes), aggregates.unwrap_or(usual.aggregates));
    Backlog::of(Events::new(count.max(2), bytes, aggregates))
}

pub(super) async fn conditions(lab: &Lab) {
    let plan = Plan { title: "Conditions", events: 200_000, repeats: (3, 3), fresh: false };
    plan.run(lab, |usual| {
        vec![
            ("old snapshot open", under(Condition::OldSnapshot, usual), Some(0.7)),
            ("delay to both servers", under(Condition::Delay, usual), Some(0.7)),
        ]
    })
    .await;
}

pub(super) async fn shapes(lab: &Lab) {
    let plan = Plan { title: "Shapes", events: 200_000, repeats: (1, 1), fresh: false };
    plan.run(lab, |usual| {
        let count = usual.count;
        vec![
            ("10 kB payloads", like(usual, count / 20, Some(10_000), None), None),
            ("1 MB payloads", like(usual, count / 2000, Some(MEGABYTE), None), None),
            ("one aggregate", like(usual, count / 20, None, Some(1)), None),
            ("100 aggregates", like(usual, count, None, Some(100)), None),
            ("an aggregate each", like(usual, 5 * count, None, Some(5 * count)), None),
            ("4 lanes", under(Condition::Lanes(4), usual), None),
        ]
    })
    .await;
}

pub(super) async fn limits(lab: &Lab) {
    let plan = Plan { title: "Limits", events: 500_000, repeats: (3, 1), fresh: true };
    plan.run(lab, |usual| {
        let count = usual.count;
        vec![
            ("1 MB payloads", like(usual, count / 2000, Some(MEGABYTE), None), None),
            ("writer left open", under(Condition::OpenWriter, &lab.exactly(2 * count)), None),
            ("held", under(Condition::Held, &lab.exactly(2 * count)), Some(0.5)),
            ("hot aggregate", like(usual, count * 3 / 5, None, Some(1)), None),
            ("pending", Backlog::of(lab.exactly(10 * count)), Some(0.9)),
        ]
    })
    .await;
}

struct Plan {
    title: &'static str,
    /// The size of the usual backlog, by which the others are scaled.
    events: usize,
    /// Trials of the usual backlog, and of each other.
    repeats: (usize, usize),
    fresh: bool,
}

impl Plan {
    async fn run(self, lab: &Lab, variants: impl Fn(&Events) -> Vec<Variant>) {
        for (database, broker, pair) in pairs(lab) {
            let usual = lab.events(broker.pick(self.events, self.events, self.events / 8));
            let scenario = &format!("{}, {pair} ({})", self.title, usual.describe());
            let mut rows = vec![(USUAL.to_owned(), Backlog::of(usual.clone()), None)];
            for (name, backlog, share) in variants(&usual) {
                let name = match backlog.events.count {
                    count if count == usual.count => name.into(),
                    count => format!("{name}, {count} events"),
                };
                // There an open writer stops all others.
                if (database, backlog.condition) != (Database::Sqlite, Condition::OpenWriter) {
                    rows.push((name, backlog, share));
                }
            }
            for round in lab.repeats(self.repeats.0) {
                let all = lab.repeats(self.repeats.1).contains(&round);
                for (name, backlog, _) in &rows[..if all { rows.len() } else { 1 }] {
                    let backlog = Backlog { fresh: self.fresh, ..backlog.clone() };
                    lab.trial(scenario, name, backlog.drain(lab, database, broker)).await;
                }
            }
            for (name, backlog, share) in &rows {
                if let Some(share) = share {
                    lab.report().judge(scenario, name, Metric::Rate, Goal::AtLeast(*share, USUAL));
                }
                // The bound is for each lane.
                if !matches!(backlog.condition, Condition::Lanes(_)) {
                    lab.report().judge(scenario, name, Metric::Memory, Goal::Under(64.0));
                }
            }
        }
    }
}
