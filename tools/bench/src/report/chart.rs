//! A bar for each contender's median, with a line from its lowest trial to its highest.

use super::{Metric, Series, number};

const LEFT: f64 = 190.0;
const LONGEST: f64 = 360.0;
const TOP: usize = 52;
const ROW: usize = 26;

/// A scenario is named `title (sizes)`. The sizes stay out of the name, so that links last.
pub(super) fn file_name(scenario: &str, metric: Metric) -> String {
    let text = format!("{} {}", split(scenario).0, metric.label()).to_lowercase();
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("-") + ".svg"
}

fn split(scenario: &str) -> (&str, &str) {
    scenario.trim_end_matches(')').split_once(" (").unwrap_or((scenario, ""))
}

/// All of its text is the benchmark's own, and needs no escaping.
pub(super) fn svg(scenario: &str, metric: Metric, bars: &[&Series]) -> String {
    let highest = bars.iter().map(|bar| bar.spread().1).fold(f64::MIN_POSITIVE, f64::max);
    let length = |value: f64| value / highest * LONGEST;
    let ((title, sizes), unit) = (split(scenario), metric.label());
    let height = TOP + ROW * bars.len() + 6;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" viewBox="0 0 640 {height}" role="img" font-family="sans-serif" font-size="13" fill="#222">
<title>{scenario}: {unit}</title>
<rect width="640" height="{height}" rx="6" fill="#fff"/>
<text x="12" y="22" font-weight="bold">{title}: {unit}</text>
<text x="12" y="40" font-size="11" fill="#666">{sizes}</text>
"##
    );
    for (index, bar) in bars.iter().enumerate() {
        let (top, name, (least, most)) = (TOP + ROW * index, &bar.contender, bar.spread());
        let colour = if name.starts_with("outbox") { "#2f7ed8" } else { "#a9b1ba" };
        let (from, to) = (LEFT + length(least), LEFT + length(most));
        svg += &format!(
            r##"<g transform="translate(0 {top})"><text x="{LEFT}" dx="-8" y="14" text-anchor="end">{name}</text><rect x="{LEFT}" width="{:.1}" height="18" fill="{colour}"/><path d="M{from:.1} 9H{to:.1}" stroke="#222"/><text x="{to:.1}" dx="6" y="14">{}</text></g>
"##,
            length(bar.median()),
            number(bar.median()),
        );
    }
    svg + "</svg>\n"
}
