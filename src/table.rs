//! Columns of plain text.

use toolkit_store::log;
use unicode_width::UnicodeWidthStr;

/// Spaces between two columns.
const GAP: usize = 2;

/// Pads each cell but a row's last to its column's width on a terminal.
pub fn render(rows: &[Vec<String>]) -> String {
    let in_one_line = |cell: &String| log::inert(cell).replace('\n', "\\n").replace('\t', "\\t");
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(in_one_line).collect()).collect();
    let widths = column_widths(&rows);
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width + GAP - cell.width());
        }
        text += line.trim_end();
        text.push('\n');
    }
    text
}

fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; columns];
    for row in rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.width().max(*width);
        }
    }
    widths
}

/// A dash where there is no value.
pub fn number(value: Option<f64>, digits: usize) -> String {
    match value {
        Some(value) => format!("{value:.digits$}"),
        None => "-".into(),
    }
}

/// A time or a size, which for a small model is a fraction.
pub fn amount(value: Option<f64>) -> String {
    number(value, if value.is_some_and(|value| value < 10.0) { 2 } else { 1 })
}

/// Those that have rows, with an empty line between them.
pub fn render_all(tables: &[Vec<Vec<String>>]) -> String {
    let rendered: Vec<String> =
        tables.iter().filter(|rows| !rows.is_empty()).map(|rows| render(rows)).collect();
    rendered.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_after_wide_and_combining_characters() {
        let rows = [["label", "f1"], ["返金", "1"], ["cafe\u{301}", "2"]];
        let rows = rows.map(|row| row.map(String::from).to_vec());
        assert_eq!(render(&rows), "label  f1\n返金   1\ncafe\u{301}   2\n");
    }
}
