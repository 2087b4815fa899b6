//! The folds of a cross-validation.

use std::collections::HashMap;

use toolkit_runtime::digest::Digest;
use toolkit_runtime::row::Row;

pub const FOLDS: usize = 5;

/// Each row's fold. A label's rows take the folds in turn, and copies of a text share one.
pub fn assign(rows: &[Row]) -> Vec<usize> {
    let texts: Vec<Digest> = rows.iter().map(|row| Digest::of(row.folded())).collect();
    let mut order: Vec<usize> = (0..rows.len()).collect();
    order.sort_by_cached_key(|row| (rows[*row].answer.items().first().map(|(name, _)| *name), &texts[*row]));
    let mut by_text = HashMap::new();
    for row in order {
        let next = by_text.len() % FOLDS;
        by_text.entry(texts[row].as_str()).or_insert(next);
    }
    texts.iter().map(|text| by_text[text.as_str()]).collect()
}
