//! A text as words, and as the windows in which the model reads them.

use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use unicode_segmentation::GraphemeCursor;

use crate::head::interface::{HeadOptions, Lengths};
use crate::row::Row;
use crate::text::offsets::{ends_word, starts_word, value_offsets};
use crate::text::sentences::sentence_ends;
use crate::text::tokenizer::Tokenizer;
use crate::text::words::words;

/// The least and the most tokens of a window that is fitted to the training rows.
const SHORTEST: usize = 48;
const LONGEST: usize = 256;
const SAMPLE_ROWS: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Windows {
    #[serde(flatten)]
    pub lengths: Lengths,
    /// The tokens of a usual training row, where those are short. A text that fills more than a window is then read
    /// in passages of whole sentences, of about this length.
    #[serde(skip_serializing_if = "Option::is_none")]
    passage_length: Option<usize>,
    /// Whether `max_length` is still to be taken from the training rows.
    #[serde(skip)]
    follows_rows: bool,
}

/// The least that a span can hold: it never cuts a token, nor a character as the reader sees it.
pub struct Word {
    first_token: usize,
    pub range: Range<usize>,
}

/// The ids that one pass reads.
pub struct Window {
    pub ids: Vec<u32>,
    /// Each word that takes its tag from this pass, and the position of its first token in `ids`.
    pub words: Vec<(usize, usize)>,
}

pub struct Tokenized {
    pub words: Vec<Word>,
    pub windows: Vec<Window>,
}

/// By Unicode's rules, where no tokens are needed.
pub fn plain_words(text: &str) -> Vec<Word> {
    words(text).map(|range| Word { first_token: 0, range }).collect()
}

/// The words that a range of bytes touches.
pub fn words_within(words: &[Word], range: &Range<usize>) -> Range<usize> {
    let first = words.partition_point(|word| word.range.end <= range.start);
    first..words.partition_point(|word| word.range.start < range.end).max(first)
}

impl Windows {
    pub fn new(options: &HeadOptions) -> Self {
        Self {
            lengths: options.reading.lengths(),
            passage_length: None,
            follows_rows: options.trains && options.reading.max_length.is_none(),
        }
    }

    /// A model tags poorly in a text much longer than those that it has learnt from, so a window is about as long.
    pub fn fit(&mut self, tokenizer: &Tokenizer, rows: &[Row], positions: usize) -> Result<()> {
        if self.follows_rows && !rows.is_empty() {
            let length = |row: &Row| Ok(tokenizer.encode(&tokenizer.truncate(&row.text, LONGEST)?)?.len());
            let sample = rows.iter().step_by(rows.len().div_ceil(SAMPLE_ROWS));
            let mut lengths: Vec<usize> = sample.map(length).collect::<Result<_>>()?;
            lengths.sort_unstable();
            // A quarter more, since an unseen word takes more tokens.
            let room = (lengths[lengths.len() * 99 / 100] * 5 / 4).next_multiple_of(16);
            self.lengths.max_length = room.clamp(SHORTEST, LONGEST);
            self.passage_length = (room < LONGEST).then_some(lengths[lengths.len() / 2]);
        }
        self.lengths = self.lengths.fitted(positions, tokenizer.framed(&[]).len(), 0)?;
        Ok(())
    }

    pub fn inherit(&mut self, parent: &Self) {
        if self.lengths.max_length == parent.lengths.max_length {
            self.passage_length = parent.passage_length;
        }
    }

    /// The tokens at each inner edge of a window that are only context.
    fn margin(&self) -> usize {
        self.lengths.max_length / if self.passage_length.is_some() { 4 } else { 8 }
    }

    /// What a port must do, a sentence for each step.
    pub fn steps(&self) -> Vec<String> {
        let size = self.lengths.max_length;
        let margin = self.margin();
        let mut steps = Vec::from_iter(self.passage_length.map(|length| {
            format!(
                "Cut a text of more than {size} tokens into passages, at the ends of sentences and lines. A passage takes as \
                 many sentences as fit in {length} tokens, and at least one. Read each passage as a text of its own."
            )
        }));
        steps.push(format!(
            "Read {size} tokens at a time, and those around a text. A window's last {margin} tokens take their tags from the \
             next, which starts {margin} tokens before them, or earlier where that is needed to fill it."
        ));
        steps
    }

    fn words(text: &str, tokens: Vec<Range<usize>>, whole_words: bool) -> Vec<Word> {
        let mut words: Vec<Word> = Vec::new();
        for (token, range) in tokens.into_iter().enumerate() {
            let mut range = trimmed(text, range);
            if range.is_empty() {
                continue;
            }
            // A normalizer may have dropped the accent or the joiner that ends this character.
            let mut cursor = GraphemeCursor::new(text.floor_char_boundary(range.end - 1), text.len(), true);
            range.end = cursor.next_boundary(text, 0).ok().flatten().unwrap_or(range.end);
            let inside_word = whole_words && !starts_word(text, range.start);
            match words.last_mut() {
                Some(word) if inside_word || range.start < word.range.end => {
                    word.range.end = word.range.end.max(range.end);
                }
                _ => words.push(Word { first_token: token, range }),
            }
        }
        words
    }

    /// The tokens of each stretch that is read by itself.
    fn passages(&self, text: &str, words: &[Word], tokens: usize) -> Vec<Range<usize>> {
        let Some(usual) = self.passage_length.filter(|_| tokens > self.lengths.max_length) else {
            return std::iter::once(0..tokens).collect();
        };
        let mut passages: Vec<Range<usize>> = Vec::new();
        let mut start = 0;
        for byte in sentence_ends(text).into_iter().chain([text.len()]) {
            let next_word = words.get(words.partition_point(|word| word.range.start < byte));
            let end = next_word.map_or(tokens, |word| word.first_token);
            match passages.last_mut() {
                Some(passage) if end - passage.start <= usual => passage.end = end,
                _ => passages.push(start..end),
            }
            start = end;
        }
        passages
    }

    /// Neighbouring windows of a passage overlap, and meet in the middle of the overlap, so each token has context on
    /// both sides.
    pub fn tokenize(&self, tokenizer: &Tokenizer, text: &str, whole_words: bool) -> Result<Tokenized> {
        let (ids, tokens) = tokenizer.encode_with_offsets(text)?;
        let words = Self::words(text, tokens, whole_words);
        let words_before = |token: usize| words.partition_point(|word| word.first_token < token);
        let size = self.lengths.max_length;
        let margin = self.margin();
        let framing = usize::from(tokenizer.before.is_some());
        let mut windows = Vec::new();
        for passage in self.passages(text, &words, ids.len()) {
            let mut next = passage.start;
            while next < passage.end {
                let start =
                    next.saturating_sub(margin).min(passage.end.saturating_sub(size)).max(passage.start);
                let end = passage.end.min(start + size);
                let owned_end = if end == passage.end { end } else { end - margin };
                let owned = words_before(next)..words_before(owned_end);
                windows.push(Window {
                    ids: tokenizer.framed(&ids[start..end]),
                    words: owned.map(|word| (word, words[word].first_token - start + framing)).collect(),
                });
                next = owned_end;
            }
        }
        Ok(Tokenized { words, windows })
    }
}

/// Whether at most one span in a hundred starts or ends inside a word.
pub fn spans_hold_whole_words(options: &HeadOptions) -> bool {
    let mut spans = 0;
    let mut inside = 0;
    for row in options.rows {
        for span in value_offsets(&row.text, &options.schema.copied(row)) {
            let range = trimmed(&row.text, span.range);
            spans += 1;
            if !starts_word(&row.text, range.start) || !ends_word(&row.text, range.end) {
                inside += 1;
            }
        }
    }
    inside * 100 <= spans
}

fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let start = range.end - text[range.clone()].trim_start().len();
    start..start + text[range].trim().len()
}
