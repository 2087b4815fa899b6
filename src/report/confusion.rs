//! A confusion matrix whose cells open their rows. That takes no script: a cell links to a part of the page that is shown
//! only while it is the link's target.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Value;
use toolkit_runtime::score::metrics::Metrics;

use super::answers::label;
use super::difference::shown_text;
use crate::table;

const LABELS_SHOWN: usize = 14;
const ROWS_SHOWN: usize = 20;

/// By the expected label and the given one.
type Cells<'a> = BTreeMap<(&'a str, &'a str), Vec<&'a Value>>;

/// `wrong` are rows of one label each. `id` is the task's number on the page.
pub fn confusion(id: usize, wrong: &[&Value], metrics: &Metrics, private: bool) -> Markup {
    let mut cells = Cells::new();
    for row in wrong {
        if let (Some(expected), Some(given)) = (label(&row["expected"]), label(&row["given"]))
            && expected != given
        {
            cells.entry((expected, given)).or_default().push(row);
        }
    }
    let labels = shown_labels(&cells, metrics);
    let most = cells.values().map(Vec::len).max().unwrap_or(1);
    let anchor = |row: usize, column: usize| format!("rows-{id}-{row}-{column}");
    let right = |label: &str| metrics.per_label.get(label).map_or(0.0, |own| own.recall * own.support as f64);
    html! {
        h3 { "Confusion matrix" }
        p {
            "Each row is an expected label, and each column the given one, by its number. "
            @if labels.len() < metrics.per_label.len() {
                (format!("These are the {} most confused of {} labels. ", labels.len(), metrics.per_label.len()))
            }
            @if !private { "Choose a count to see its texts." }
        }
        div.wide { table.matrix {
            tr { th {} @for number in 1..=labels.len() { th { (number) } } }
            @for (row, expected) in labels.iter().enumerate() {
                tr {
                    th {
                        // A narrow screen then breaks a label between its words.
                        @for word in expected.split_inclusive('_') { (word) wbr; }
                        " " small { (row + 1) }
                    }
                    @for (column, given) in labels.iter().enumerate() {
                        @if let Some(rows) = cells.get(&(*expected, *given)) {
                            td style=(format!("--share:{}%", 15 + 50 * rows.len() / most)) {
                                @if private { (rows.len()) } @else { a href={ "#" (anchor(row, column)) } { (rows.len()) } }
                            }
                        } @else if row == column {
                            td.right { (format!("{:.0}", right(expected))) }
                        } @else { td {} }
                    }
                }
            }
        } }
        @for (row, expected) in labels.iter().enumerate().filter(|_| !private) {
            @for (column, given) in labels.iter().enumerate() {
                @if let Some(rows) = cells.get(&(*expected, *given)) {
                    div.opened id=(anchor(row, column)) { (opened(expected, given, rows)) }
                }
            }
        }
    }
}

/// All where they are few, or else those of the largest cells, so that the two of a pair stand side by side.
fn shown_labels<'a>(cells: &Cells<'a>, metrics: &'a Metrics) -> Vec<&'a str> {
    if metrics.per_label.len() <= LABELS_SHOWN {
        return metrics.per_label.keys().map(String::as_str).collect();
    }
    let mut largest = Vec::from_iter(cells);
    largest.sort_by_key(|(_, rows)| Reverse(rows.len()));
    let mut labels = Vec::new();
    for (&(expected, given), _) in largest {
        let new: Vec<&str> = [expected, given].into_iter().filter(|label| !labels.contains(label)).collect();
        if labels.len() + new.len() <= LABELS_SHOWN {
            labels.extend(new);
        }
    }
    labels
}

fn opened(expected: &str, given: &str, rows: &[&Value]) -> Markup {
    html! {
        p { "Labelled " b { (expected) } ", answered " b { (given) } ": " (rows.len().min(ROWS_SHOWN)) " of " (rows.len()) }
        table.texts {
            tr { th { "line" } th { "text" } th { "score" } }
            @for row in rows.iter().take(ROWS_SHOWN) {
                tr {
                    td { (row["line"]) }
                    td.text { (shown_text(row)) }
                    td { (table::number(row["given"]["score"].as_f64().or(row["confidence"].as_f64()), 2)) }
                }
            }
        }
    }
}
