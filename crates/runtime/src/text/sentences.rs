//! Where a long text can be cut without parting what belongs together.

use unicode_segmentation::UnicodeSegmentation;

/// Text is not wrapped at fewer characters than this.
const NARROWEST_WRAP: usize = 60;

/// The byte after each sentence or line, but for a line that was only wrapped and for an abbreviation's full stop.
pub fn sentence_ends(text: &str) -> Vec<usize> {
    let widest = text.lines().map(|line| line.chars().count()).max().unwrap_or(0);
    let mut ends = Vec::new();
    let mut column = 0;
    for (start, sentence) in text.split_sentence_bound_indices() {
        let end = start + sentence.len();
        let ends_line = sentence.ends_with('\n');
        column += sentence.chars().count();
        let last_word = sentence.split_whitespace().next_back().unwrap_or_default();
        let goes_on = if let Some(stem) = last_word.strip_suffix('.') {
            !ends_line && is_abbreviation(stem)
        } else if ends_line && widest >= NARROWEST_WRAP && !last_word.ends_with(['!', '?']) {
            let next_word = text[end..].chars().take_while(|one| !one.is_whitespace()).count();
            next_word > 0 && column + next_word > widest
        } else {
            false
        };
        if !goes_on {
            ends.push(end);
        }
        if ends_line {
            column = 0;
        }
    }
    ends
}

/// As `Dr`, `J`, `e.g`, or the `5` of `5. Januar`.
fn is_abbreviation(stem: &str) -> bool {
    let length = stem.chars().count();
    let is_short = length <= 4 && stem.starts_with(|first: char| !first.is_lowercase());
    is_short || length == 1 || stem.contains('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sentences(text: &str) -> Vec<&str> {
        let ends = sentence_ends(text);
        [0].iter().chain(&ends).zip(&ends).map(|(start, end)| text[*start..*end].trim()).collect()
    }

    #[test]
    fn an_abbreviation_and_a_wrapped_line_end_no_sentence() {
        assert_eq!(
            sentences("Dr. J. Smith came on 5. Januar. It rained!\nplay jazz\nstop 東京です。次"),
            ["Dr. J. Smith came on 5. Januar.", "It rained!", "play jazz", "stop 東京です。", "次"]
        );
        let wrapped =
            "The parcel that I ordered last week was sent to my old flat in New\nYork, where nobody lives";
        assert_eq!(sentences(&format!("Hello\n{wrapped}\nRegards")), ["Hello", wrapped, "Regards"]);
    }
}
