//! The `outbox` binary drains a backlog into a real broker.

use anyhow::Result;

use super::backlog::Backlog;
use super::product;
use crate::broker::{Destination, Headers};
use crate::debezium::{self, Debezium, Tuning};
use crate::events::Events;
use crate::lab::Lab;
use crate::options::{Broker, Database, chosen_or_all};
use crate::relay;
use crate::report::{Figures, Goal, Metric};

const BARE: &str = "bare publisher";
const BARE_WITH_HEADERS: &str = "bare publisher, our headers";

pub(super) async fn run(lab: &Lab) {
    let databases = chosen_or_all(&lab.options.database);
    for (database, broker) in product(&databases, &chosen_or_all(&lab.options.broker)) {
        let headline = database == Database::Postgres;
        let events = lab.events(if headline {
            broker.pick(1_000_000, 500_000, 50_000)
        } else {
            broker.pick(100_000, 100_000, 30_000)
        });
        let scenario =
            &format!("Drain, {} to {} ({})", database.name(), broker.name(), events.describe());
        let backlog = Backlog::of(events.clone());
        for round in lab.repeats(if headline { 3 } else { 1 }) {
            lab.trial(scenario, relay::NAME, backlog.drain(lab, database, broker)).await;
            // No target rests on Kafka's bare publisher.
            if headline && (broker != Broker::Kafka || lab.repeats(1).contains(&round)) {
                for (name, headers) in [(BARE, Headers::None), (BARE_WITH_HEADERS, Headers::Ours)] {
                    lab.trial(scenario, name, bare(lab, broker, &events, headers)).await;
                }
            }
        }
        if headline && broker == Broker::Kafka && lab.wants(scenario, debezium::NAME) {
            let trials = async {
                let mut debezium = Debezium::start(lab, Tuning::Throughput).await?;
                for _ in lab.repeats(3) {
                    lab.trial(scenario, debezium::NAME, debezium.drain(lab, &events)).await;
                }
                Ok(())
            };
            lab.prepared(scenario, debezium::NAME, trials).await;
        }
        let speed = broker.pick(
            Goal::AtLeast(3.0, debezium::NAME),
            Goal::AtLeast(0.65, BARE),
            Goal::AtLeast(0.85, BARE),
        );
        let mut report = lab.report();
        report.judge(scenario, relay::NAME, Metric::Rate, speed);
        if broker == Broker::Nats {
            report.judge(
                scenario,
                relay::NAME,
                Metric::Rate,
                Goal::AtLeast(0.5, BARE_WITH_HEADERS),
            );
        }
        report.judge(scenario, relay::NAME, Metric::Memory, Goal::AtMost(0.25, debezium::NAME));
        report.judge(scenario, relay::NAME, Metric::Memory, Goal::Under(64.0));
    }
}

async fn bare(lab: &Lab, broker: Broker, events: &Events, headers: Headers) -> Result<Figures> {
    let destination = Destination::create(lab, broker).await?;
    let rate = destination.publish_bare(events, headers).await?;
    Ok(vec![(Metric::Rate, rate), (Metric::Duplicates, destination.verify(events).await? as f64)])
}
