//! `compare`: two staged artifacts on the same rows, here and now.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::args::Options;
use super::predict::judged_rows;
use super::staged::resolve;
use crate::data::Reading;
use crate::error::bad_input;
use crate::measure::{self, Duel};
use crate::registry::Bundle;
use crate::table::{self, figure};
use crate::task::metrics;

pub fn compare(
    options: &Options,
    references: [&str; 2],
    file: Option<&Path>,
    reading: Reading,
) -> Result<()> {
    let bundles = [resolve(options, references[0])?, resolve(options, references[1])?];
    let [one, other] = bundles.each_ref().map(|bundle| &bundle.manifest);
    if one.kind != other.kind || (one.task != other.task && file.is_none()) {
        let message =
            format!("{} is of the task `{}`, and {} of `{}`", one.name, one.task, other.name, other.task);
        return Err(bad_input(
            message,
            "compare artifacts of one task, or of one kind on a file that you name",
        ));
    }
    let gold = judged_rows(options, &bundles[0], file, reading)?;
    let answer = |bundle: &Bundle| bundle.load(options.threads())?.answer_all(&gold.texts());
    let replies = [answer(&bundles[0])?, answer(&bundles[1])?];
    let [a, b] = replies.each_ref().map(|replies| metrics::counts(&gold.rows, replies));
    let (duel, mut flipped) = (Duel::new(&a, &b), Vec::new());
    for (at, row) in gold.rows.iter().enumerate().filter(|(at, _)| Duel::outcome(&a[*at], &b[*at]).is_ne()) {
        let (winner, given) =
            (if Duel::outcome(&a[at], &b[at]).is_gt() { "a" } else { "b" }, |side: usize| {
                replies[side][at].to_json(&row.text)
            });
        flipped.push(json!({"line": row.line, "text": row.text, "winner": winner, "expected": row.answer.to_json(&row.text), "a": given(0), "b": given(1)}));
    }
    let sides = [0, 1].map(|side| {
        let latency =
            measure::percentile(&replies[side].iter().map(|reply| reply.latency_ms).collect::<Vec<_>>(), 50);
        (&bundles[side], gold.score(&replies[side]), latency, bundles[side].evidence.calibration.size_mib)
    });
    let mut json = json!(duel);
    for (key, (bundle, metrics, latency, size)) in ["a", "b"].into_iter().zip(&sides) {
        json[key] = json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "metrics": metrics, "latency_p50": latency, "size_MiB": size});
        if file.is_some() {
            json[key]["metrics"]["overlap"] = Value::Null;
        }
    }
    json["flipped"] = json!(flipped);
    options.present(&json, || {
        let mut lines =
            vec![["", "artifact", sides[0].1.main().0, "latency ms", "size MiB"].map(String::from).to_vec()];
        for (key, (bundle, metrics, latency, size)) in ["a", "b"].into_iter().zip(&sides) {
            lines.push(vec![
                key.into(),
                bundle.title(),
                figure(Some(metrics.main().1), 4),
                figure(*latency, 2),
                figure(Some(*size), 1),
            ]);
        }
        let shown = flipped.iter().take(20).map(|row| {
            format!(
                "line {}, won by {}: {}\n  a: {}\n  b: {}\n",
                row["line"], row["winner"], row["text"], row["a"], row["b"]
            )
        });
        let more = if flipped.len() > 20 { "--json lists every row that flipped\n" } else { "" };
        format!(
            "{}\na has {duel}; win ratio {}\n\n{}{more}",
            table::render(&lines),
            figure(duel.win_ratio, 3),
            shown.collect::<String>()
        )
    })
}
