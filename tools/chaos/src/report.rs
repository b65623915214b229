//! The results, as Markdown tables.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use outbox_chaos::{Verdict, Violations};

use crate::faults::{BAR, Fault};
use crate::world::Setting;

pub struct Report {
    pub setting: Setting,
    pub events: usize,
    pub effects: usize,
    pub verdict: Verdict,
    /// One for each round.
    pub recoveries: Vec<Recovery>,
    /// Why it could not go on to the end.
    pub stuck: Option<anyhow::Error>,
}

/// How long each side took to resume after a fault.
pub struct Recovery {
    pub fault: Fault,
    pub relays: Duration,
    pub consumers: Duration,
}

impl Recovery {
    fn is_late(&self) -> bool {
        self.relays > self.fault.relays_bar() || self.consumers > BAR
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, relays, consumers } = self;
        write!(
            f,
            "after {}, relays resumed in {relays:.1?} and consumers in {consumers:.1?}",
            name(*fault)
        )
    }
}

/// A choice as it is written on the command line.
pub fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Report {
    pub fn problems(&self, timed: bool) -> Vec<String> {
        let violations = self.verdict.violations;
        let broken = (violations != Violations::default()).then(|| format!("{violations:?}"));
        let stuck = self.stuck.iter().map(|error| format!("{error:#}"));
        let late = self.recoveries.iter().filter(|it| timed && it.is_late());
        let all = stuck.chain(broken).chain(late.map(|it| format!("too slow: {it}")));
        all.map(|problem| format!("{}: {problem}", name(self.setting))).collect()
    }
}

pub fn print(reports: &[Report]) {
    println!(
        "| World | Events | Effects | Faults | Lost | Invented | Out of order | Missing effects | Double effects | Dead | Duplicates |"
    );
    println!("{}|", "|---".repeat(11));
    let mut by_fault = BTreeMap::<_, Vec<_>>::new();
    for Report { setting, events, effects, verdict, recoveries, .. } in reports {
        let Violations { lost, invented, missing_effects, double_effects, dead, .. } =
            verdict.violations;
        let disorder = verdict.violations.out_of_order + verdict.violations.effects_out_of_order;
        let (faults, duplicates) = (recoveries.len(), verdict.duplicates.values().sum::<usize>());
        println!(
            "| {} | {events} | {effects} | {faults} | {lost} | {invented} | {disorder} | \
             {missing_effects} | {double_effects} | {dead} | {duplicates} |",
            name(*setting)
        );
        for (round, recovery) in (0..).zip(recoveries) {
            let duplicates = verdict.duplicates.get(&round).copied().unwrap_or(0);
            by_fault.entry(recovery.fault).or_default().push((recovery, duplicates));
        }
    }
    println!(
        "\n| Fault | Times | Relays resumed: median, worst | Consumers resumed: median, worst | Most duplicates |"
    );
    println!("{}|", "|---".repeat(5));
    for (fault, rounds) in by_fault {
        let relays = spread(rounds.iter().map(|(recovery, _)| recovery.relays));
        let consumers = spread(rounds.iter().map(|(recovery, _)| recovery.consumers));
        let most = rounds.iter().map(|(_, duplicates)| *duplicates).max().unwrap_or(0);
        println!("| {} | {} | {relays} | {consumers} | {most} |", name(fault), rounds.len());
    }
}

fn spread(times: impl Iterator<Item = Duration>) -> String {
    let mut seconds: Vec<_> = times.map(|time| time.as_secs_f64()).collect();
    seconds.sort_by(f64::total_cmp);
    format!("{:.1} s, {:.1} s", seconds[seconds.len() / 2], seconds[seconds.len() - 1])
}
