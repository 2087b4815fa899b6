//! A text's words without a tokenizer, and a hash of them that is the same everywhere.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

/// The bytes of each word and each mark, by Unicode's rules.
pub fn words(text: &str) -> impl Iterator<Item = Range<usize>> {
    let all = text.split_word_bound_indices();
    all.filter(|(_, word)| !word.trim().is_empty()).map(|(at, word)| at..at + word.len())
}

/// FNV-1a over each part and a byte of 255, with its high bits folded into the low ones. Bundles store such hashes.
pub fn hash(parts: &[&str]) -> u64 {
    let mut state: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in parts.iter().flat_map(|part| part.bytes().chain([0xff])) {
        state = (state ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    }
    state ^ (state >> 32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_that_bundles_store_stays() {
        assert_eq!(super::hash(&["a", "b"]), 0xd2b3_7181_4024_880b);
    }
}
