//! What the head learns from its rows: each window's targets, and how often each tag follows each other.

use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::windows::{self, Tokenized};
use super::{Tagger, levels, repeats};
use crate::example::{Example, Target};
use crate::head::interface::TaskHead;
use crate::row::Row;
use crate::text::offsets::value_offsets;
use crate::text::tokenizer::Tokenizer;
use crate::text::transitions::Transitions;

/// In the loss, a choice for the whole text counts for this share of the text's words, and for at least one.
const CHOICE_WEIGHT: f32 = 0.25;
/// Transitions are counted on a sample of more rows than these.
const COUNTED_ROWS: usize = 50_000;

impl Tagger {
    pub(super) fn windows_with_targets(&self, tokenizer: &Tokenizer, row: &Row) -> Result<Vec<Example>> {
        let Tokenized { words, windows } = self.windows.tokenize(tokenizer, &row.text, self.whole_words)?;
        let copied = self.schema.copied(row);
        if let Some((name, value)) = copied.items_outside(&row.text).first() {
            bail!("the value {value:?} of `{name}` does not stand in the text");
        }
        let spans = value_offsets(&row.text, &copied);
        let in_doubt = repeats::words_in_doubt(&row.text, &copied, &spans, &words);
        let tags = levels::word_tags(&self.levels, spans, &words)?;
        let among =
            |classes: &Range<usize>| (!self.is_stock()).then_some(classes.start as u32..classes.end as u32);
        let mut examples = Vec::new();
        for window in windows.into_iter().filter(|window| !window.words.is_empty()) {
            let mut targets = Vec::new();
            for &(word, position) in &window.words {
                for (level, tags) in self.levels.iter().zip(&tags) {
                    let class = (level.classes.start + tags[word]) as u32;
                    targets.push(Target {
                        position: Some(position),
                        classes: if in_doubt[word] { Vec::new() } else { vec![(class, 1.0)] },
                        among: among(&level.classes),
                        about: Some(words[word].range.start),
                    });
                }
            }
            let weight = (CHOICE_WEIGHT * window.words.len() as f32).max(1.0);
            for (choice, classes) in self.placed_choices() {
                let Some(right) = choice.target(&row.answer)? else { continue };
                targets.push(Target {
                    position: None,
                    classes: vec![((classes.start + right) as u32, weight)],
                    among: among(&classes),
                    about: Some(row.text.len()),
                });
            }
            examples.push(Example { ids: window.ids, shared: 0, targets });
        }
        ensure!(!examples.is_empty(), "the text has no word");
        Ok(examples)
    }

    pub(super) fn count_transitions(&self, rows: &[Row]) -> Vec<Transitions> {
        let tags = |row: &Row| {
            let copied = self.schema.copied(row);
            levels::word_tags(
                &self.levels,
                value_offsets(&row.text, &copied),
                &windows::plain_words(&row.text),
            )
            .ok()
        };
        let tagged: Vec<_> =
            rows.iter().step_by(rows.len().div_ceil(COUNTED_ROWS).max(1)).filter_map(tags).collect();
        let names = std::iter::once(&self.tag_names).chain(&self.nested_tags);
        let count = |(level, names): (usize, &Vec<String>)| {
            let outside = self.levels[level].tags.target(None, true, false).unwrap_or(0);
            Transitions::count(names, outside, tagged.iter().map(|by_level| by_level[level].as_slice()))
        };
        names.enumerate().map(count).collect()
    }
}
