//! Rows of text as an HTML table.

use maud::{Markup, html};

/// The first row is the heading. On a narrow screen the table scrolls by itself.
pub fn grid(rows: &[Vec<String>]) -> Markup {
    html! {
        div.wide { table {
            @for (index, row) in rows.iter().enumerate() {
                tr {
                    @for cell in row {
                        @if index == 0 { th { (cell) } } @else { td { (cell) } }
                    }
                }
            }
        } }
    }
}

/// Without the columns that have no value, or only repeat the next one, as a one-pass head's TTFT does its latency.
pub fn telling_columns(rows: &[Vec<String>]) -> Vec<Vec<String>> {
    let Some((heading, body)) = rows.split_first() else { return Vec::new() };
    let tells = |column: &usize| {
        let is_empty = body.iter().all(|row| row.get(*column).is_none_or(|cell| cell == "-"));
        let repeats =
            heading[*column].starts_with("TTFT") && body.iter().all(|row| row[*column] == row[column + 1]);
        !is_empty && !repeats
    };
    let kept: Vec<usize> = (0..heading.len()).filter(tells).collect();
    rows.iter().map(|row| kept.iter().filter_map(|column| row.get(*column).cloned()).collect()).collect()
}
