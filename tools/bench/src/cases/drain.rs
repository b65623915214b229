//! The `outbox` binary drains a backlog into a real broker.

use std::time::Duration;

use anyhow::Result;

use super::backlog::{Backlog, Condition};
use super::product;
use crate::broker::{Destination, Headers};
use crate::debezium::{self, Debezium, Tuning};
use crate::events::Events;
use crate::lab::Lab;
use crate::options::{Broker, Database, chosen_or_all};
use crate::proxy::intercept;
use crate::report::{Figures, Goal, Metric};

const DEFAULTS: &str = "outbox, defaults";
const DEBEZIUMS_WORK: &str = "outbox, Debezium's work";
const BARE: &str = "bare publisher";
pub(super) const BARE_WITH_HEADERS: &str = "bare publisher, our headers";

pub(super) async fn run(lab: &Lab) {
    let databases = chosen_or_all(&lab.options.database);
    for (database, broker) in product(&databases, &chosen_or_all(&lab.options.broker)) {
        let headline = database == Database::Postgres;
        let beside_debezium = headline && broker == Broker::Kafka;
        let events = lab.events(if headline {
            broker.pick(1_000_000, 500_000, 50_000)
        } else {
            broker.pick(100_000, 100_000, 30_000)
        });
        let scenario =
            &format!("Drain, {} to {} ({})", database.name(), broker.name(), events.describe());
        let mut debezium = None;
        if beside_debezium {
            debezium =
                Debezium::if_wanted(lab, scenario, &[debezium::NAME], Tuning::Throughput).await;
        }
        let ours = async |name, condition| {
            let backlog = Backlog::under(condition, &events);
            lab.trial(scenario, name, backlog.drain(lab, database, broker)).await;
        };
        let publisher = async |name, headers| {
            lab.trial(scenario, name, bare(lab, broker, &events, headers, Duration::ZERO)).await;
        };
        for round in lab.repeats(if headline { 3 } else { 1 }) {
            ours(DEFAULTS, Condition::Usual).await;
            if let Some(debezium) = &mut debezium {
                let trial = debezium.drain(lab, &events, Duration::ZERO);
                lab.trial(scenario, debezium::NAME, trial).await;
            }
            if beside_debezium {
                ours(DEBEZIUMS_WORK, Condition::DebeziumsWork).await;
            }
            // One trial is enough for a publisher on which no target rests.
            let once = lab.repeats(1).contains(&round);
            if headline && (once || broker != Broker::Kafka) {
                publisher(BARE_WITH_HEADERS, Headers::Ours).await;
            }
            if headline && once {
                publisher(BARE, Headers::None).await;
            }
        }
        judge(lab, scenario, broker);
    }
}

fn judge(lab: &Lab, scenario: &str, broker: Broker) {
    let mut report = lab.report();
    report.judge(scenario, DEBEZIUMS_WORK, Metric::Rate, Goal::AtLeast(3.0, debezium::NAME));
    let speed = broker.pick(
        Goal::AtLeast(2.0, debezium::NAME),
        Goal::AtLeast(0.75, BARE_WITH_HEADERS),
        Goal::AtLeast(0.9, BARE_WITH_HEADERS),
    );
    report.judge(scenario, DEFAULTS, Metric::Rate, speed);
    for name in [DEBEZIUMS_WORK, DEFAULTS] {
        report.judge(scenario, name, Metric::Memory, Goal::AtMost(0.125, debezium::NAME));
        report.judge(scenario, name, Metric::Memory, Goal::Under(64.0));
    }
}

/// A publisher with no database, and with `delay` added to each round trip.
pub(super) async fn bare(
    lab: &Lab,
    broker: Broker,
    events: &Events,
    headers: Headers,
    delay: Duration,
) -> Result<Figures> {
    let destination = Destination::create(lab, broker).await?;
    let mut url = destination.url.clone();
    let _proxy = if delay.is_zero() { None } else { Some(intercept(&mut url, delay).await?) };
    let rate = destination.publish_bare_through(&url, events, headers).await?;
    Ok(vec![(Metric::Rate, rate), (Metric::Duplicates, destination.verify(events).await? as f64)])
}
