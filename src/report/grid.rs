//! Rows of text as an HTML table.

use maud::{Markup, html};

/// The first row is the heading.
pub fn grid(rows: &[Vec<String>]) -> Markup {
    html! {
        table {
            @for (index, row) in rows.iter().enumerate() {
                tr {
                    @for cell in row {
                        @if index == 0 { th { (cell) } } @else { td { (cell) } }
                    }
                }
            }
        }
    }
}
