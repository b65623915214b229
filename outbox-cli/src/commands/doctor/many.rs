//! `outbox doctor` for many outboxes. Outboxes with the same finding share its lines.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::Result;
use outbox_core::{Finding, Severity};
use outbox_sql::SqlStore;

use super::{Args, UNHEALTHY, as_json, check_database_link, print};
use crate::database::promptly;
use crate::targets::{Target, Targets};
use crate::terminal::{print_json, print_line};

/// As many as the doctor checks for one outbox.
const MOST_DESTINATIONS: usize = 100;
const MOST_NAMED: usize = 5;
const MEND: &str = "mend that, and run the doctor again";

/// A finding, and the outbox or database that it is about.
type Found = (String, Finding);

pub async fn run(all: Vec<Args>) -> Result<ExitCode> {
    let mut targets = Targets::find(all.iter().map(|args| &args.database)).await;
    let examine = async |target: &Target| all[target.database].examine(&target.store).await;
    let examined = targets.each(examine).await;
    let mut found = shared_sources(&examined);
    for (target, it) in &examined {
        found.extend(it.findings.iter().map(|finding| (target.name.clone(), finding.clone())));
    }
    for (position, args) in all.iter().enumerate() {
        let theirs = examined.iter().filter(|(target, _)| target.database == position);
        let destinations = BTreeSet::from_iter(theirs.flat_map(|(_, it)| it.destinations.clone()));
        let destinations = Vec::from_iter(destinations.into_iter().take(MOST_DESTINATIONS));
        let mut findings = match args.open_broker() {
            Ok(broker) => args.check_broker(broker.as_ref(), &destinations).await,
            Err(error) => vec![Finding::problem("broker", format!("{error:#}"), MEND)],
        };
        findings.extend(args.database.url().ok().as_ref().and_then(check_database_link));
        found.extend(findings.into_iter().map(|finding| (args.database.title(), finding)));
    }
    for (name, error) in targets.failed {
        found.push((name, Finding::problem("outbox", format!("{error:#}"), MEND)));
    }

    let healthy = found.iter().all(|(_, finding)| finding.severity < Severity::Problem);
    if all.iter().any(|args| args.json) {
        let (names, findings): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let mut json = as_json(&findings, healthy);
        for (position, name) in names.into_iter().enumerate() {
            json["findings"][position]["outbox"] = name.into();
        }
        print_json(&json)?;
    } else {
        print_together(found)?;
    }
    Ok(if healthy { ExitCode::SUCCESS } else { UNHEALTHY.into() })
}

/// What one outbox's database shows.
struct Examined {
    findings: Vec<Finding>,
    destinations: Vec<String>,
    /// `None` if it cannot be read, which a finding then explains.
    source: Option<String>,
}

impl Args {
    async fn examine(&self, store: &SqlStore) -> Result<Examined> {
        Ok(Examined {
            findings: promptly(store.doctor(&self.checkup())).await?,
            destinations: self.destinations(store).await?,
            source: promptly(store.settings()).await.ok().map(|settings| settings.source),
        })
    }
}

/// A schema that was copied from another has its source too.
fn shared_sources(examined: &[(Target, Examined)]) -> Vec<Found> {
    let mut first_with = BTreeMap::new();
    let sharing = examined.iter().filter_map(|(target, it)| {
        let first = *first_with.entry(it.source.as_ref()?).or_insert(&target.name);
        let seen = format!(
            "it is also that of {first}, so consumers take the events of one for repeats of the \
             other's if their ids are equal"
        );
        let fix = "give the newer outbox its own, with `outbox configure --source URI`";
        (*first != target.name)
            .then(|| (target.name.clone(), Finding::problem("source", seen, fix)))
    });
    sharing.collect()
}

/// Prints each distinct finding once, with those that it is about, and the worst last.
fn print_together(found: Vec<Found>) -> Result<()> {
    let mut groups: Vec<(Finding, Vec<String>)> = Vec::new();
    for (name, finding) in found {
        let is_alike = |other: &Finding| {
            let both_are_ok = [other, &finding].iter().all(|it| it.severity == Severity::Ok);
            *other == finding || (both_are_ok && other.check == finding.check)
        };
        let Some((first, names)) = groups.iter_mut().find(|(other, _)| is_alike(other)) else {
            groups.push((finding, vec![name]));
            continue;
        };
        if first.seen != finding.seen {
            first.seen = "nothing is wrong".into();
        }
        if !names.contains(&name) {
            names.push(name);
        }
    }
    groups.sort_by_key(|(finding, _)| finding.severity);
    for (finding, mut names) in groups {
        print(&finding)?;
        let more = names.split_off(MOST_NAMED.min(names.len())).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        print_line(format_args!("         in: {}{more}", names.join(", ")))?;
    }
    Ok(())
}
