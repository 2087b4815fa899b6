//! A text's tokens: how they are joined, where they stand, and what their tags look like.

use std::ops::Range;

pub fn is_tag(text: &str) -> bool {
    text == "O" || matches!(text.as_bytes(), [b'B' | b'I' | b'M' | b'E' | b'S' | b'L' | b'U', b'-', _, ..])
}

/// A tag's place in its span, as a capital, and its name. Beside `B-city`, tags are written `B_city`, `b-city`,
/// `city-B` and `B`. A bare name is a span's inside.
pub fn split_tag(tag: &str) -> (u8, &str) {
    let is_place = |place: u8| b"BIMESLU".contains(&place);
    match tag.as_bytes() {
        [place, b'-' | b'_', _, ..] if is_place(*place) || b"bi".contains(place) => {
            (place.to_ascii_uppercase(), &tag[2..])
        }
        [_, .., b'-' | b'_', place @ (b'B' | b'I')] => (*place, &tag[..tag.len() - 2]),
        [place @ (b'B' | b'I')] => (*place, "span"),
        _ => (b'I', tag),
    }
}

/// Whether a column holds a tag for each token: with prefixes, or as bare names among many an `O`. `E-mail` and
/// `S-Bahn` alone are labels.
pub fn are_tags(cells: &[&str]) -> bool {
    let count = |is: fn(&str) -> bool| cells.iter().filter(|cell| is(cell)).count();
    let are_prefixed = count(is_tag) * 10 >= cells.len() * 8
        && count(|cell| is_tag(cell) && cell.starts_with(['O', 'B', 'I'])) > 0;
    let are_bare = count(|cell| cell == "O") * 10 >= cells.len() * 2 && count(|cell| cell.contains(' ')) == 0;
    !cells.is_empty() && (are_prefixed || are_bare)
}

/// Thai, Lao, Myanmar, Khmer, Chinese and Japanese, with their punctuation. Korean has spaces.
pub fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}'
        | '\u{2e80}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{ff00}'..='\u{ff9f}'
        | '\u{20000}'..='\u{3ffff}')
}

/// With single spaces or, in a script that writes none, with one only between two words of another script.
pub fn join<S: AsRef<str>>(tokens: &[S]) -> String {
    let is_word =
        |token: &str| token.chars().filter(|one| one.is_alphabetic() && !is_unspaced(*one)).count() > 1;
    let tokens: Vec<&str> = tokens.iter().map(AsRef::as_ref).collect();
    let words = tokens.iter().filter(|token| is_word(token)).count();
    if tokens.iter().filter(|token| token.contains(is_unspaced)).count() <= words {
        return tokens.join(" ");
    }
    let mut text = String::new();
    for (at, token) in tokens.iter().enumerate() {
        if at > 0 && is_word(tokens[at - 1]) && is_word(token) {
            text.push(' ');
        }
        text += token;
    }
    text
}

/// The bytes of each token, or the first token that the text lacks.
pub fn offsets<'a>(tokens: &'a [String], text: &str) -> Result<Vec<Range<usize>>, &'a str> {
    let mut offsets = Vec::new();
    let mut end = 0;
    for token in tokens {
        let start = end + text[end..].find(token.as_str()).ok_or(token.as_str())?;
        end = start + token.len();
        offsets.push(start..end);
    }
    Ok(offsets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_without_spaces_is_joined_without() {
        assert_eq!(join(&["我", "用", "New", "York", "的", "5", "G", "。"]), "我用New York的5G。");
        assert_eq!(join(&["We", "saw", "東京", "."]), "We saw 東京 .");
        assert_eq!(join(&["서울", "에", "가요"]), "서울 에 가요");
    }
}
