//! What was measured, and how it stands against the targets.

mod chart;
mod markdown;

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

/// What one trial measured.
pub(crate) type Figures = Vec<(Metric, f64)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metric {
    Rate,
    Commits,
    CommitsAlone,
    LongestCommit,
    Memory,
    RelayCpu,
    DatabaseCpu,
    BrokerCpu,
    ProxyCpu,
    Undelivered,
    First,
    FreshBesideHeld,
    FreshDuring,
    FreshAfter,
    Seconds,
    Duplicates,
    P50,
    P99,
    P99FromSending,
    Call,
    RoundTrips,
    IdleRequests,
    IdleBytes,
    IdleCpu,
    IdleDatabaseCpu,
    Behind,
    MemoryEarly,
    MemoryNow,
    Sockets,
    TableSize,
    Started,
    Connections,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Self::Rate => "events/s",
            Self::Commits => "commits/s",
            Self::CommitsAlone => "commits/s before and after",
            Self::LongestCommit => "longest commit, ms",
            Self::Memory => "peak RSS, MB",
            Self::RelayCpu => "own CPU, µs an event",
            Self::DatabaseCpu => "database's CPU, µs",
            Self::BrokerCpu => "broker's CPU, µs",
            Self::ProxyCpu => "proxy's CPU, µs",
            Self::Undelivered => "left at the time limit",
            Self::First => "first event, ms",
            Self::FreshBesideHeld => "fresh event while held, ms",
            Self::FreshDuring => "fresh event as the drain begins, ms",
            Self::FreshAfter => "fresh event after it, ms",
            Self::Seconds => "whole command, s",
            Self::Duplicates => "duplicates",
            Self::P50 => "p50, ms",
            Self::P99 => "p99, ms",
            Self::P99FromSending => "p99 with the commit, ms",
            Self::Call => "µs a call",
            Self::RoundTrips => "round trips",
            Self::IdleRequests => "database round trips/s",
            Self::IdleBytes => "bytes/s to the database",
            Self::IdleCpu => "CPU, % of a core",
            Self::IdleDatabaseCpu => "database's CPU, % of a core",
            Self::Behind => "events behind",
            Self::MemoryEarly => "RSS a tenth of the way, MB",
            Self::MemoryNow => "RSS, MB",
            Self::Sockets => "sockets",
            Self::TableSize => "table, MB",
            Self::Started => "started, s",
            Self::Connections => "database connections",
        }
    }

    fn is_charted(self) -> bool {
        use Metric::{Call, Commits, Memory, MemoryNow, P99, Rate};
        matches!(self, Rate | Commits | Memory | P99 | Call | MemoryNow)
    }
}

/// One figure of one contender, over its trials.
pub(crate) struct Series {
    scenario: String,
    contender: String,
    metric: Metric,
    /// In rising order, and never empty.
    samples: Vec<f64>,
}

impl Series {
    fn median(&self) -> f64 {
        let count = self.samples.len();
        self.samples[(count - 1) / 2].midpoint(self.samples[count / 2])
    }

    fn spread(&self) -> (f64, f64) {
        (self.samples[0], self.samples[self.samples.len() - 1])
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Goal<'a> {
    /// At least this many times the named contender's median.
    AtLeast(f64, &'a str),
    /// At most this many times the named contender's median.
    AtMost(f64, &'a str),
    /// At most this much above the named contender's median.
    Beyond(f64, &'a str),
    Under(f64),
}

struct Verdict {
    scenario: String,
    subject: String,
    goal: String,
    /// The figure, or how it compares with the baseline's.
    value: f64,
    met: bool,
}

pub(crate) struct Failure {
    scenario: String,
    contender: String,
    error: String,
}

#[derive(Default)]
pub(crate) struct Report {
    pub series: Vec<Series>,
    pub failures: Vec<Failure>,
    verdicts: Vec<Verdict>,
}

impl Report {
    /// Adds a trial, and returns one line about it.
    pub fn record(&mut self, scenario: &str, contender: &str, trial: Result<Figures>) -> String {
        let figures = match trial {
            Ok(figures) => figures,
            Err(error) => {
                let error = format!("{error:#}").replace(char::is_control, " ");
                let summary = format!("FAILED: {error}");
                let (scenario, contender) = (scenario.into(), contender.into());
                self.failures.push(Failure { scenario, contender, error });
                return summary;
            }
        };
        for &(metric, value) in &figures {
            let index = self.position(scenario, contender, metric).unwrap_or_else(|| {
                let (scenario, contender) = (scenario.into(), contender.into());
                self.series.push(Series { scenario, contender, metric, samples: Vec::new() });
                self.series.len() - 1
            });
            self.series[index].samples.push(value);
            self.series[index].samples.sort_by(f64::total_cmp);
        }
        let shown =
            figures.iter().map(|(metric, value)| format!("{} {}", number(*value), metric.label()));
        Vec::from_iter(shown).join("; ")
    }

    pub fn has_failed(&self, scenario: &str, contender: &str) -> bool {
        self.failures
            .iter()
            .any(|failed| failed.scenario == scenario && failed.contender == contender)
    }

    fn position(&self, scenario: &str, contender: &str, metric: Metric) -> Option<usize> {
        self.series.iter().position(|series| {
            (&*series.scenario, &*series.contender, series.metric) == (scenario, contender, metric)
        })
    }

    /// Judges a target, if all it needs was measured and none of those trials failed.
    pub fn judge(&mut self, scenario: &str, contender: &str, metric: Metric, goal: Goal) {
        let median = |contender| {
            let index = self.position(scenario, contender, metric)?;
            (!self.has_failed(scenario, contender)).then(|| self.series[index].median())
        };
        let value = median(contender).and_then(|own| match goal {
            Goal::AtLeast(_, of) | Goal::AtMost(_, of) => Some(own / median(of)?),
            Goal::Beyond(_, of) => Some(own - median(of)?),
            Goal::Under(_) => Some(own),
        });
        let Some(value) = value else { return };
        let (goal, met) = match goal {
            Goal::AtLeast(ratio, of) => (format!("at least {ratio} × {of}"), value >= ratio),
            Goal::AtMost(ratio, of) => (format!("at most {ratio} × {of}"), value <= ratio),
            Goal::Beyond(more, of) => (format!("at most {more} more than {of}"), value <= more),
            Goal::Under(limit) => (format!("under {limit}"), value < limit),
        };
        let subject = format!("{contender}: {}", metric.label());
        self.verdicts.push(Verdict { scenario: scenario.into(), subject, goal, value, met });
    }

    /// Each scenario with its series, in the order in which they were run.
    fn scenarios(&self) -> impl Iterator<Item = (&str, Vec<&Series>)> {
        let names = distinct(self.series.iter().map(|series| &*series.scenario));
        names
            .into_iter()
            .map(|name| (name, self.series.iter().filter(|s| s.scenario == name).collect()))
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        fs::create_dir_all(directory)?;
        fs::write(directory.join("report.md"), self.markdown())?;
        fs::write(directory.join("report.json"), format!("{:#}\n", self.json()))?;
        for (scenario, series) in self.scenarios() {
            for metric in distinct(series.iter().map(|series| series.metric)) {
                let bars = Vec::from_iter(series.iter().copied().filter(|s| s.metric == metric));
                if metric.is_charted() && bars.len() > 1 {
                    let name = chart::file_name(scenario, metric);
                    fs::write(directory.join(name), chart::svg(scenario, metric, &bars))?;
                }
            }
        }
        Ok(())
    }

    fn json(&self) -> serde_json::Value {
        let results = self.series.iter().map(|series| {
            let Series { scenario, contender, metric, samples } = series;
            json!({ "scenario": scenario, "contender": contender, "metric": metric.label(),
                "median": series.median(), "samples": samples })
        });
        let targets = self.verdicts.iter().map(|Verdict { scenario, subject, goal, value, met }| {
            json!({ "scenario": scenario, "subject": subject, "goal": goal, "value": value, "met": met })
        });
        let failures = self.failures.iter().map(|Failure { scenario, contender, error }| {
            json!({ "scenario": scenario, "contender": contender, "error": error })
        });
        json!({
            "setting": setting(),
            "targets": Vec::from_iter(targets),
            "results": Vec::from_iter(results),
            "failures": Vec::from_iter(failures),
        })
    }
}

/// The command and the machine.
fn setting() -> String {
    let arguments =
        Vec::from_iter(std::env::args_os().skip(1).map(|a| format!(" {}", a.display())));
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "`outbox-bench{}`, a {} build, on {} cores ({}).",
        arguments.concat(),
        if cfg!(debug_assertions) { "debug" } else { "release" },
        std::thread::available_parallelism().map_or(1, usize::from),
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
    )
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut found = Vec::new();
    for item in items {
        if !found.contains(&item) {
            found.push(item);
        }
    }
    found
}

/// About three significant digits, and thousands separated.
pub(crate) fn number(value: f64) -> String {
    match value {
        1000.0..1e15 => {
            let whole = value.round() as u64;
            format!("{},{:03}", number((whole / 1000) as f64), whole % 1000)
        }
        _ if value.fract() == 0.0 || value >= 100.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
