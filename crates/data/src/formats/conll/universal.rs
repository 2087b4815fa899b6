//! CoNLL-U: ten columns, of which the last may hold an entity's tag as `name=B-LOC` or under any other key.

use super::shape::Sentence;
use crate::tokens::is_tag;

const WIDTH: usize = 10;
const KEYS: [&str; 6] = ["name", "ne", "ner", "entity", "ent", "ner_tag"];

pub fn fits(rows: &[Vec<&str>]) -> bool {
    let is_its_line = |cells: &&Vec<&str>| {
        cells.len() == WIDTH && cells[0].starts_with(|first: char| first.is_ascii_digit())
    };
    rows.len() > 1 && rows.iter().filter(is_its_line).count() * 10 >= rows.len() * 8
}

/// Under a usual key, or else any that is not a chunk's, or as the whole column.
fn tag(notes: &str) -> &str {
    let pairs = || {
        notes
            .split('|')
            .filter_map(|note| note.split_once('='))
            .map(|(key, value)| (key.to_lowercase(), value))
    };
    let named = pairs().find(|(key, value)| KEYS.contains(&key.as_str()) && !value.contains(['(', ')']));
    let found = named.or_else(|| pairs().find(|(key, value)| is_tag(value) && !key.contains("chunk")));
    found.map(|(_, value)| value).or(Some(notes).filter(|whole| is_tag(whole))).unwrap_or("O")
}

/// The error is the place of a line that lacks columns.
pub fn sentence(rows: &[Vec<&str>]) -> Result<Sentence, usize> {
    let mut tokens = Vec::new();
    let mut tags: Vec<String> = Vec::new();
    let mut text = String::new();
    // A token such as `im` has a line `4-5`, and then one for each of its words.
    let mut last_word = 0;
    for (at, cells) in rows.iter().enumerate() {
        let [id, token, .., notes] = cells[..] else { return Err(at) };
        if cells.len() != WIDTH {
            return Err(at);
        }
        let tag = tag(notes);
        if id.contains('.') {
            continue;
        }
        if id.parse().is_ok_and(|word: usize| word <= last_word) {
            if let Some(whole) = tags.last_mut().filter(|whole| *whole == "O") {
                tag.clone_into(whole);
            }
            continue;
        }
        last_word = id.split_once('-').and_then(|(_, last)| last.parse().ok()).unwrap_or(0);
        tokens.push(token.to_owned());
        tags.push(tag.to_owned());
        text += token;
        if !notes.contains("SpaceAfter=No") {
            text.push(' ');
        }
    }
    Ok(Sentence { tokens, layers: vec![tags], text: Some(text.trim_end().into()) })
}
