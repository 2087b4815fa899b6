//! Several texts of one row, held as one string with marks between its pieces. The tokenizer then cuts the longest
//! piece first, and frames a pair as the base was pretrained to read one.
//!
//! The marks are two of the code points that Unicode sets aside for a program's own use. They are taken out of
//! every text that comes from a user.

use std::borrow::Cow;

/// Between two pieces that are read as one text.
pub const BOUNDARY: char = '\u{fdd0}';
/// Between the two texts of a pair.
pub const PAIR: char = '\u{fdd1}';
pub const MARKS: [char; 2] = [BOUNDARY, PAIR];

/// A user's text, with the replacement character for any mark. That has as many bytes, so offsets still hold.
pub fn without_marks(text: &str) -> Cow<'_, str> {
    if text.contains(MARKS) { text.replace(MARKS, "\u{fffd}").into() } else { text.into() }
}

/// As a person reads it, with each text of a pair on a line of its own.
pub fn shown(text: &str) -> Cow<'_, str> {
    if text.contains(MARKS) { text.replace(BOUNDARY, "").replace(PAIR, "\n").into() } else { text.into() }
}

/// Whether `read`, which is what a model reads of `whole`, lacks any of it.
pub fn is_cut(read: &str, whole: &str) -> bool {
    shown(read).len() < shown(whole).len()
}

/// How many tokens each piece keeps of its `lengths`, within `limit` for all. The shorter are served first, as in
/// Transformers' `longest_first`.
pub fn shares(lengths: &[usize], limit: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..lengths.len()).collect();
    order.sort_by_key(|piece| lengths[*piece]);
    let mut shares = vec![0; lengths.len()];
    let mut left = limit;
    for (served, piece) in order.into_iter().enumerate() {
        shares[piece] = lengths[piece].min(left / (lengths.len() - served));
        left -= shares[piece];
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_piece_gives_way_to_short_ones_wherever_it_stands() {
        assert_eq!(shares(&[900, 1, 8], 20), [11, 1, 8]);
        assert_eq!(shares(&[30, 20], 21), [11, 10]);
        assert_eq!(shares(&[30, 30], 21), [10, 11]);
        assert_eq!(shares(&[3, 4], 21), [3, 4]);
    }
}
