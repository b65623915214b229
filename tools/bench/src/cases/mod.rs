//! The cases. Each runs its contenders in turn, and then judges its targets.

mod aggregates;
mod backlog;
mod conditions;
mod consuming;
mod drain;
mod enqueue;
mod guard;
mod history;
mod idle;
mod live;
mod sink;
mod tenants;
mod waiting;
mod warmup;

use anyhow::Result;
use clap::ValueEnum;

use crate::lab::Lab;
use crate::options::{Broker, Case, Database, chosen};

pub(crate) async fn run(lab: &Lab) -> Result<()> {
    let mut usual = Case::value_variants().to_vec();
    usual.retain(|&case| !matches!(case, Case::Soak | Case::Waiting));
    let cases = chosen(&lab.options.cases, &usual);
    if !lab.options.no_warmup {
        warmup::run(lab, &cases).await;
    }
    for case in cases {
        match case {
            Case::Drain => drain::run(lab).await,
            Case::Aggregates => aggregates::run(lab).await,
            Case::Sink => sink::drain(lab).await,
            Case::Conditions => conditions::conditions(lab).await,
            Case::Shapes => conditions::shapes(lab).await,
            Case::Lanes => conditions::lanes(lab).await,
            Case::Limits => conditions::limits(lab).await,
            Case::History => history::run(lab).await,
            Case::Latency => live::latency(lab).await,
            Case::Idle => idle::run(lab).await,
            Case::Tenants => tenants::run(lab).await,
            Case::Writers => sink::writers(lab).await,
            Case::Enqueue => enqueue::run(lab).await,
            Case::Guard => guard::run(lab).await,
            Case::Consumer => consuming::run(lab).await,
            Case::Waiting => waiting::run(lab).await,
            Case::Soak => live::soak(lab).await,
        }
        lab.save()?;
    }
    Ok(())
}

fn product<A: Copy, B: Copy>(left: &[A], right: &[B]) -> Vec<(A, B)> {
    left.iter().flat_map(|&a| right.iter().map(move |&b| (a, b))).collect()
}

/// The pairs asked for, or else Postgres to Kafka, each with its name.
fn pairs(lab: &Lab) -> impl Iterator<Item = (Database, Broker, String)> {
    let databases = chosen(&lab.options.database, &[Database::Postgres]);
    let pairs = product(&databases, &chosen(&lab.options.broker, &[Broker::Kafka]));
    pairs.into_iter().map(|(from, to)| (from, to, format!("{} to {}", from.name(), to.name())))
}

fn milliseconds(span: std::time::Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}
