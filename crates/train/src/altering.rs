//! Texts near the training set but not in it, on which a teacher has something new to say.

use std::collections::{BTreeMap, HashMap};

use ndarray::Axis;
use rand::prelude::*;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::linear;
use toolkit_runtime::row::Row;
use toolkit_runtime::text::tokenizer::Tokenizer;

use crate::least_squares::mean;

/// Of a larger vocabulary, the first words are drawn from.
const MOST_WORDS: usize = 30_000;
const NEIGHBOURS: usize = 20;
/// Words whose neighbours are found in one product.
const TOGETHER: usize = 256;
/// The share of a text's words that are replaced.
const REPLACED: f64 = 0.25;

pub struct Alterer<'a> {
    rows: &'a [Row],
    /// Those that are one token of the teacher's.
    words: Vec<&'a str>,
    /// By each of those words that stands in the rows.
    used: HashMap<&'a str, Used>,
}

struct Used {
    count: usize,
    /// Places in `words`.
    neighbours: Vec<usize>,
}

impl<'a> Alterer<'a> {
    /// `table` is the token table that goes with `tokenizer`.
    pub fn new(rows: &'a [Row], tokenizer: &'a Tokenizer, table: &Matrix) -> Self {
        let (ids, words) = whole_words(tokenizer);
        let places: HashMap<&str, usize> = words.iter().copied().zip(0..).collect();
        let mut counts: BTreeMap<usize, usize> = BTreeMap::new();
        for word in rows.iter().flat_map(|row| row.text.split_whitespace()) {
            if let Some(place) = find(&places, word) {
                *counts.entry(*place).or_default() += 1;
            }
        }
        let mut vectors = table.select(Axis(0), &ids);
        vectors -= &mean(&vectors);
        for mut vector in vectors.rows_mut() {
            vector /= vector.dot(&vector).sqrt().max(1e-12);
        }
        let mut used = HashMap::new();
        for together in Vec::from_iter(counts.keys().copied()).chunks(TOGETHER) {
            let cosines = linear(vectors.select(Axis(0), together).view(), vectors.view(), None);
            for (place, cosines) in together.iter().zip(cosines.rows()) {
                let mut neighbours: Vec<usize> = (0..words.len()).filter(|other| other != place).collect();
                if neighbours.len() > NEIGHBOURS {
                    neighbours.select_nth_unstable_by(NEIGHBOURS, |a, b| cosines[*b].total_cmp(&cosines[*a]));
                    neighbours = neighbours[..NEIGHBOURS].to_vec();
                }
                used.insert(words[*place], Used { count: counts[place], neighbours });
            }
        }
        Self { rows, words, used }
    }

    /// With `keeps_order`, words are only replaced: a span hangs on the words around it.
    pub fn alter(&self, row: &'a Row, keeps_order: bool, random: &mut impl Rng) -> String {
        let mut words: Vec<&str> = row.text.split_whitespace().collect();
        let other: Vec<&str> = self.rows.choose(random).unwrap_or(row).text.split_whitespace().collect();
        match random.random_range(if keeps_order { 4..6 } else { 0..6 }) {
            0 | 1 => splice(&mut words, &other, random),
            2 | 3 => thin_out(&mut words, &other, random),
            kind => self.replace(&mut words, kind == 4, random),
        }
        if words.is_empty() { row.text.clone() } else { words.join(" ") }
    }

    /// Brings in words that the rows lack, whose rows of a student's table would else never be trained. Like words show
    /// what means the same, and any words what an off-topic text is. A rare word tells more, and is replaced more often.
    fn replace(&self, words: &mut [&'a str], by_like_words: bool, random: &mut impl Rng) {
        let known = |(at, word): (usize, &&str)| Some((at, find(&self.used, word)?));
        let known: Vec<(usize, &Used)> = words.iter().enumerate().filter_map(known).collect();
        for _ in 0..((REPLACED * words.len() as f64).round() as usize).max(1) {
            let chosen = known.choose_weighted(random, |(_, used)| (used.count as f64).powf(-0.5));
            let Ok((at, used)) = chosen else { return };
            let like = used.neighbours.choose(random).filter(|_| by_like_words).copied();
            words[*at] = self.words[like.unwrap_or_else(|| random.random_range(0..self.words.len()))];
        }
    }
}

/// The tokens that spell a word from its start, and those words.
fn whole_words(tokenizer: &Tokenizer) -> (Vec<usize>, Vec<&str>) {
    let spelling = |id: usize| Some((id, str::from_utf8(tokenizer.spelling(id as u32)).ok()?));
    let tokens: Vec<(usize, &str)> = (0..tokenizer.size()).filter_map(spelling).collect();
    // WordPiece marks a word's middle, and the other schemes its start.
    let mark = if tokens.iter().any(|(_, text)| text.starts_with(' ')) { " " } else { "" };
    let starts = tokens.into_iter().filter_map(|(id, text)| Some((id, text.strip_prefix(mark)?)));
    starts
        .filter(|(_, word)| word.len() > 2 && word.chars().all(char::is_alphabetic))
        .take(MOST_WORDS)
        .unzip()
}

/// A word as a text has it, perhaps with a capital or a full stop.
fn find<'m, T>(by_word: &'m HashMap<&str, T>, written: &str) -> Option<&'m T> {
    let word = written.trim_matches(|one: char| one.is_ascii_punctuation());
    by_word.get(word).or_else(|| by_word.get(word.to_lowercase().as_str()))
}

/// The start of one text, and the end of the other.
fn splice<'a>(words: &mut Vec<&'a str>, other: &[&'a str], random: &mut impl Rng) {
    let end = random.random_range(0..=words.len()).max(words.len() / 3);
    let start = random.random_range(0..=other.len()).min(other.len() * 2 / 3);
    words.truncate(end);
    words.extend(&other[start..]);
}

/// Drops some words, and takes a few from the other text.
fn thin_out<'a>(words: &mut Vec<&'a str>, other: &[&'a str], random: &mut impl Rng) {
    words.retain(|_| random.random_bool(0.8));
    for word in words {
        if let Some(&replacement) = other.choose(random)
            && random.random_bool(0.1)
        {
            *word = replacement;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use toolkit_runtime::model::param::Module;
    use toolkit_runtime::model::trained::Model;
    use toolkit_runtime::row::{Answer, Line};

    use super::*;

    #[test]
    fn copies_bring_in_whole_words_that_no_row_has_in_either_kind_of_tokenizer() {
        for family in ["bert-label", "roberta-label"] {
            let folder = format!("{}/../../tests/fixtures/families/{family}", env!("CARGO_MANIFEST_DIR"));
            let model = Model::load(folder.as_ref()).unwrap();
            let tokenizer = Tokenizer::new(&model.vocab).unwrap();
            let rows = ["Refund, 42", "東京", ""]
                .map(|text| Row::new(Line::Number(1), text.into(), Answer::Label("a".into())));
            let alterer = Alterer::new(&rows, &tokenizer, &model.weights[&Module::Embedding.param()]);
            let mut random = StdRng::seed_from_u64(0);
            let copies: Vec<String> =
                rows.iter().cycle().take(9000).map(|row| alterer.alter(row, false, &mut random)).collect();
            let words: BTreeSet<&str> = copies.iter().flat_map(|copy| copy.split_whitespace()).collect();
            assert!(words.is_superset(&["lamp", "money", "東京"].into()), "{family}: {words:?}");
            assert!(!words.iter().any(|word| word.contains(['#', 'Ġ', '[', '<'])), "{family}: {words:?}");
        }
    }
}
