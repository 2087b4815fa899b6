//! The answers in service beside those of `validate`, as Prometheus' series. They start afresh with each version.

use std::collections::BTreeSet;

use anyhow::Result;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, IntCounter, IntCounterVec, Opts, Registry};

use crate::measure::{SCORE_BINS, Tally};

pub fn series(
    labels: &BTreeSet<&str>,
    served: &Tally,
    validation: Option<&Tally>,
) -> Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let count_of = |tally: &Tally, label: &str| tally.labels.get(label).copied().unwrap_or_default();
    let by_label =
        IntCounterVec::new(Opts::new("toolkit_labels_total", "Rows given each label or field."), &["label"])?;
    for label in labels {
        by_label.with_label_values(&[label]).inc_by(count_of(served, label) as u64);
    }
    registry.register(Box::new(by_label))?;
    for (name, help, count) in [
        ("toolkit_abstained_total", "Rows on which the model abstained.", served.abstained),
        ("toolkit_truncated_total", "Rows whose text was cut.", served.truncated),
    ] {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(count as u64);
        registry.register(Box::new(counter))?;
    }

    let gauge = |name: &str, help: &str, keys: &[&str]| -> Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help), keys)?;
        registry.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    };
    let label_share =
        gauge("toolkit_label_share", "Share of rows given each label or field.", &["source", "label"])?;
    let abstained =
        gauge("toolkit_abstained_share", "Share of rows on which the model abstained.", &["source"])?;
    let truncated = gauge("toolkit_truncated_share", "Share of rows whose text was cut.", &["source"])?;
    let score_mean = gauge("toolkit_score_mean", "The mean score.", &["source"])?;
    let score_share = gauge("toolkit_score_share", "Share of scores up to a value.", &["source", "up_to"])?;
    for (source, tally) in [("served", Some(served)), ("validation", validation)] {
        let Some(tally) = tally.filter(|tally| tally.rows > 0) else { continue };
        let share = |count: usize| count as f64 / tally.rows as f64;
        for label in labels {
            label_share.with_label_values(&[source, label]).set(share(count_of(tally, label)));
        }
        abstained.with_label_values(&[source]).set(share(tally.abstained));
        truncated.with_label_values(&[source]).set(share(tally.truncated));
        if tally.scored() > 0 {
            let scored = tally.scored() as f64;
            score_mean.with_label_values(&[source]).set(tally.score_sum / scored);
            for (end, count) in SCORE_BINS.iter().zip(tally.scores) {
                score_share.with_label_values(&[source, &end.to_string()]).set(count as f64 / scored);
            }
        }
    }
    Ok(registry.gather())
}
