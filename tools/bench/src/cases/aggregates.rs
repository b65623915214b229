//! Backlogs of few aggregates, whose events cannot overtake each other, near the broker and far.

use std::time::Duration;

use super::backlog::{Backlog, Condition};
use super::drain::{BARE_WITH_HEADERS, bare};
use super::pairs;
use crate::broker::Headers;
use crate::debezium::{Debezium, Tuning};
use crate::events::Events;
use crate::lab::Lab;
use crate::options::{Broker, Database, USUAL_DELAY, chosen};
use crate::report::{Goal, Metric};

const SPREAD: &str = "outbox, spread";

struct Shape {
    aggregates: usize,
    ours: &'static str,
    theirs: &'static str,
}

const SHAPES: [Shape; 2] = [
    Shape { aggregates: 1, ours: "outbox, one aggregate", theirs: "Debezium, one aggregate" },
    Shape { aggregates: 100, ours: "outbox, 100 aggregates", theirs: "Debezium, 100 aggregates" },
];

pub(super) async fn run(lab: &Lab) {
    for (database, broker, pair) in pairs(lab) {
        let spread = lab.events(broker.pick(300_000, 300_000, 30_000));
        let title = format!("Aggregates, {pair}");
        let mut debezium = None;
        if (database, broker) == (Database::Postgres, Broker::Kafka) {
            let names = SHAPES.map(|shape| shape.theirs);
            debezium = Debezium::if_wanted(lab, &title, &names, Tuning::Throughput).await;
        }
        for delay in chosen(&lab.options.delay, &[Duration::ZERO, USUAL_DELAY]) {
            let (place, condition) = match delay {
                Duration::ZERO => ("on loopback".into(), Condition::Usual),
                _ => (format!("{delay:?} away"), Condition::DistantBroker(delay)),
            };
            let scenario = &format!("{title} {place} ({})", spread.describe());
            let ours = async |name, events: &Events| {
                let backlog = Backlog::under(condition, events);
                lab.trial(scenario, name, backlog.drain(lab, database, broker)).await;
            };
            for _ in lab.repeats(3) {
                ours(SPREAD, &spread).await;
                for shape in &SHAPES {
                    let events = Events::new(spread.count, spread.bytes, shape.aggregates);
                    ours(shape.ours, &events).await;
                    if let Some(debezium) = &mut debezium {
                        let trial = debezium.drain(lab, &events, delay);
                        lab.trial(scenario, shape.theirs, trial).await;
                    }
                }
            }
            // It shows how much the delaying proxy can carry.
            let ceiling = bare(lab, broker, &spread, Headers::Ours, delay);
            lab.trial(scenario, BARE_WITH_HEADERS, ceiling).await;

            // RabbitMQ takes an aggregate's events one at a time.
            if broker != Broker::Amqp {
                for shape in &SHAPES {
                    for goal in [Goal::AtLeast(0.5, SPREAD), Goal::AtLeast(1.0, shape.theirs)] {
                        lab.report().judge(scenario, shape.ours, Metric::Rate, goal);
                    }
                }
            }
        }
    }
}
