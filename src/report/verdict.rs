//! Which of a task's artifacts to ship, in a sentence.

use maud::{Markup, html};

use crate::measure::gates::SIGNIFICANCE;
use crate::registry::{Entry, Evidence};
use crate::table::amount;

/// A larger gap counts though the rows are too few to prove it.
const NEGLIGIBLE: f64 = 0.01;
const NEARLY_AS_SMALL: f64 = 1.1;

pub type Staged = (Entry, Evidence);

pub struct Verdict<'a> {
    pub ship: &'a Staged,
    /// The one with the best score.
    best: &'a Staged,
}

impl<'a> Verdict<'a> {
    /// Of those that cannot be told from the best, the smallest, or a faster one that is nearly as small.
    /// `ranked` has the best first.
    pub fn of(ranked: &[&'a Staged]) -> Option<Self> {
        let best = *ranked.first()?;
        let is_as_good = |(_, evidence): &&Staged| {
            let compared = best.1.compare(evidence);
            compared.is_some_and(|gap| gap.difference <= NEGLIGIBLE && gap.p >= SIGNIFICANCE)
        };
        let size = |(entry, _): &&Staged| entry.benchmark.size_mib;
        let latency = |(entry, _): &&Staged| entry.benchmark.latency_p50.unwrap_or(f64::MAX);
        let good = ranked.iter().copied().filter(is_as_good);
        let least = good.clone().map(|one| size(&one)).fold(f64::MAX, f64::min);
        let small = good.filter(|one| size(one) <= NEARLY_AS_SMALL * least);
        Some(Self { ship: small.min_by(|a, b| latency(a).total_cmp(&latency(b))).unwrap_or(best), best })
    }

    pub fn sentence(&self) -> Markup {
        let (entry, evidence) = self.ship;
        let (best, _) = self.best;
        let metrics = &entry.metrics.first.metrics;
        let (metric, score) = metrics.main();
        let size = amount(Some(entry.benchmark.size_mib));
        let latency = amount(entry.benchmark.latency_p50);
        if evidence.judged_on == Evidence::NAMES {
            return html! { b { (entry.name) } " is staged, but no labelled row was held out to judge it on." };
        }
        html! {
            @if evidence.abstention.is_none() && metrics.trails_baseline() {
                span.failed { "do not ship yet. " } "The baseline is as good as " b { (entry.name) } ", which has "
            } @else {
                "ship " b { (entry.name) } ", which has "
            }
            (format!("{metric} {score:.4} on {} {} rows", metrics.rows, evidence.judged_on))
            @if let Some(baseline) = metrics.baseline { (format!(" (baseline {baseline:.4})")) }
            (format!(" in {size} MiB, at {latency} ms a text."))
            @if best.name != entry.name {
                (format!(" {} has {:.4}, which is within noise of that, and is larger or slower.", best.name, best.metrics.first.metrics.main().1))
            }
        }
    }
}
