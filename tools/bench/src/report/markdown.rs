use super::{Failure, Report, Series, Verdict, distinct, number, setting};

impl Report {
    pub fn markdown(&self) -> String {
        let mut page = format!(
            "# Benchmark\n\n{}\nFigures are medians, with the lowest and highest trial in brackets.\n",
            setting()
        );
        let failures = self.failures.iter().map(|Failure { scenario, contender, error }| {
            vec![scenario.clone(), contender.clone(), error.clone()]
        });
        page += &section("Failed trials", &["Case", "Contender", "Error"], failures);
        let verdicts =
            self.verdicts.iter().map(|Verdict { scenario, subject, goal, value, met }| {
                let verdict = if *met { "met" } else { "**missed**" };
                vec![
                    scenario.clone(),
                    subject.clone(),
                    goal.clone(),
                    number(*value),
                    verdict.into(),
                ]
            });
        page += &section("Targets", &["Case", "Figure", "Target", "Measured", "Verdict"], verdicts);
        for (scenario, series) in self.scenarios() {
            let metrics = distinct(series.iter().map(|series| series.metric));
            let contenders = distinct(series.iter().map(|series| &series.contender));
            let rows = contenders.into_iter().map(|contender| {
                let own = Vec::from_iter(series.iter().filter(|s| &s.contender == contender));
                let cells = metrics.iter().map(|&metric| {
                    own.iter().find(|s| s.metric == metric).map(|s| cell(s)).unwrap_or_default()
                });
                [contender.clone(), own[0].samples.len().to_string()]
                    .into_iter()
                    .chain(cells)
                    .collect()
            });
            let labels = metrics.iter().map(|metric| metric.label());
            page +=
                &section(scenario, &Vec::from_iter(["", "trials"].into_iter().chain(labels)), rows);
        }
        page
    }
}

fn cell(series: &Series) -> String {
    let (median, (least, most)) = (number(series.median()), series.spread());
    if least == most { median } else { format!("{median} ({}–{})", number(least), number(most)) }
}

/// A table under a heading, or nothing if it has no rows.
fn section(title: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        let cells = Vec::from_iter(cells.iter().map(|cell| cell.replace('|', r"\|")));
        format!("| {} |\n", cells.join(" | "))
    };
    let rows: String = rows.map(line).collect();
    if rows.is_empty() {
        return rows;
    }
    format!("\n## {title}\n\n| {} |\n|{}\n{rows}", header.join(" | "), "---|".repeat(header.len()))
}
