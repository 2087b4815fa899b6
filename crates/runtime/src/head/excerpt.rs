//! What a classifier reads of a text: how it is cleaned, and which parts of a long one are kept.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::interface::{HeadOptions, Lengths, Reading};
use crate::choices::LongTexts;
use crate::row::Row;
use crate::text::clean::Cleaning;
use crate::text::pieces::{self, PAIR};
use crate::text::tokenizer::Tokenizer;

const MOST_WINDOWS: usize = 4;
/// A length that is chosen from the rows is at least this, since new texts may be longer than any of them.
const SHORTEST_CHOICE: usize = 128;
/// How many of the training rows are measured.
const SAMPLE: usize = 2000;

#[derive(Clone, Serialize, Deserialize, Debug)]
pub struct Excerpts {
    #[serde(flatten)]
    pub lengths: Lengths,
    /// Without it, a long text's start is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub long_texts: Option<LongTexts>,
    #[serde(flatten)]
    pub cleaning: Cleaning,
    /// What the recipe has left open.
    #[serde(skip)]
    chooses_length: bool,
    #[serde(skip)]
    chooses_long_texts: bool,
    #[serde(skip)]
    chooses_cleaning: bool,
}

/// The passes that one text takes.
pub struct Excerpt {
    pub windows: Vec<Vec<u32>>,
    pub truncated: bool,
}

impl Excerpts {
    pub fn new(options: &HeadOptions) -> Self {
        let Reading { max_length, long_texts, clean } = options.reading;
        let texts: Vec<&str> = options.rows.iter().map(|row| row.text.as_str()).collect();
        Self {
            lengths: options.reading.lengths(),
            long_texts: *long_texts,
            cleaning: Cleaning::learn(clean.as_deref().unwrap_or_default(), &texts),
            chooses_length: options.trains && max_length.is_none(),
            chooses_long_texts: options.trains && long_texts.is_none(),
            chooses_cleaning: clean.is_none(),
        }
    }

    pub fn inherit(&mut self, parent: &Self) {
        if self.chooses_cleaning {
            self.cleaning = parent.cleaning.clone();
        }
        if !self.chooses_long_texts {
            self.long_texts = self.long_texts.or(parent.long_texts);
        }
    }

    /// A chosen length holds 99 in 100 training rows whole. If some are cut, both of their ends are read.
    pub fn fit(&mut self, tokenizer: &Tokenizer, rows: &[Row], positions: usize) -> Result<()> {
        let frame = tokenizer.framed(&[]).len();
        self.lengths = self.lengths.fitted(positions, frame, 0)?;
        if !self.chooses_length && !self.chooses_long_texts {
            return Ok(());
        }
        let mut counts = Vec::new();
        for row in rows.iter().step_by(rows.len().div_ceil(SAMPLE).max(1)) {
            let cleaned = self.cleaning.apply(&row.text);
            counts.push(tokenizer.encode(&tokenizer.truncate(&cleaned, 2 * self.lengths.max_length)?)?.len());
        }
        counts.sort_unstable();
        if self.chooses_length {
            let most = counts.get(counts.len() * 99 / 100).copied().unwrap_or_default();
            self.lengths =
                self.lengths.fitted(most.next_multiple_of(32).max(SHORTEST_CHOICE) + frame, frame, 0)?;
        }
        if self.chooses_long_texts && counts.last().is_some_and(|longest| *longest > self.lengths.max_length)
        {
            self.long_texts = Some(LongTexts::Ends);
        }
        Ok(())
    }

    pub fn may_take_windows(&self) -> bool {
        self.chooses_long_texts && self.long_texts == Some(LongTexts::Ends)
    }

    /// A later window of a pair would lack its first text.
    fn most_windows(&self, text: &str) -> usize {
        if self.long_texts == Some(LongTexts::Windows) && !text.contains(PAIR) { MOST_WINDOWS } else { 1 }
    }

    fn cut<'a>(&self, tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
        let limit = self.lengths.max_length * self.most_windows(text);
        match self.long_texts {
            None | Some(LongTexts::Start) => tokenizer.truncate(text, limit),
            Some(LongTexts::Ends | LongTexts::Windows) => tokenizer.truncate_middle(text, limit),
        }
    }

    pub fn text<'a>(&self, tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
        match self.cleaning.apply(text) {
            Cow::Borrowed(text) => self.cut(tokenizer, text),
            Cow::Owned(cleaned) => Ok(self.cut(tokenizer, &cleaned)?.into_owned().into()),
        }
    }

    /// Windows are whole and evenly spaced, from the text's start to its end.
    pub fn of(&self, tokenizer: &Tokenizer, text: &str) -> Result<Excerpt> {
        let cleaned = self.cleaning.apply(text);
        let read = self.cut(tokenizer, &cleaned)?;
        let mut ids = tokenizer.encode(&read)?;
        ids.truncate(self.lengths.max_length * self.most_windows(text));
        let size = ids.len().min(self.lengths.max_length);
        let gaps = ids.len().div_ceil(self.lengths.max_length).saturating_sub(1);
        let starts = (0..=gaps).map(|window| window * (ids.len() - size) / gaps.max(1));
        let windows: Vec<Vec<u32>> = starts.map(|start| tokenizer.framed(&ids[start..][..size])).collect();
        ensure!(!windows[0].is_empty(), "the text is empty");
        Ok(Excerpt { windows, truncated: pieces::is_cut(&read, &cleaned) })
    }

    pub fn steps(&self) -> Vec<String> {
        let mut steps = Vec::new();
        if !self.cleaning.steps.is_empty() {
            let names: Vec<String> = self.cleaning.steps.iter().map(ToString::to_string).collect();
            steps.push(format!("Each text is cleaned of {}, as the manifest says.", names.join(" and ")));
        }
        let length = self.lengths.max_length;
        let end = length / 4;
        match self.long_texts {
            None | Some(LongTexts::Start) => {}
            Some(LongTexts::Ends) => {
                steps.push(format!("Of a longer text, the first {} tokens and the last {end} are read.", length - end));
            }
            Some(LongTexts::Windows) => steps.push(format!(
                "A longer text is read in up to {MOST_WINDOWS} windows of {length} tokens, whose logits are averaged."
            )),
        }
        steps
    }
}
