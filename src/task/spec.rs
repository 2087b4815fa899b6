//! With the tokenizer, all that it takes to put a text to a model and read its answer.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::answer_tokens::answer_ids;
use super::{Prompt, Schema, Tokenizer, tag_names, tagging};
use crate::data::Row;
use crate::error::bad_input;
use crate::recipe::{Decoding, Format, Head};

/// Lengths are in tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub head: Head,
    #[serde(flatten)]
    pub schema: Schema,
    /// A generator's. `predict` uses the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<Prompt>,
    pub max_length: usize,
    pub max_answer: usize,
    /// Everything in one sequence together.
    pub context: usize,
    /// A spans head's outputs, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Whether an `I-` tag may start a span, as in a checkpoint that was taught IOB1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inside_opens: bool,
    /// Whether a span holds whole words, each of which takes its first token's tag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_words: bool,
    /// A label head's logits are divided by this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// With several labels, the score from which each is given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thresholds: Vec<f64>,
    /// The score below which no label is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abstain: Option<f64>,
}

/// How a generator is asked. Other heads have only one way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Way {
    /// Indexes the prompts.
    pub prompt: usize,
    pub decoding: Decoding,
}

impl Way {
    pub const FIRST: Self = Self { prompt: 0, decoding: Decoding::Constrained };
}

impl Spec {
    /// What a model is to be, before its lengths are known.
    pub fn new(head: Head, schema: Schema, formats: &[Format], rows: &[Row], max_length: usize) -> Self {
        Self {
            head,
            prompts: formats.iter().filter(|_| head == Head::Generate).copied().map(Prompt::new).collect(),
            max_length,
            max_answer: 0,
            context: 0,
            tags: if head == Head::Spans { tag_names(&schema) } else { Vec::new() },
            inside_opens: false,
            whole_words: head == Head::Spans && tagging::spans_hold_whole_words(rows),
            temperature: None,
            thresholds: Vec::new(),
            abstain: None,
            schema,
        }
    }

    /// How many ways there are to put a text. A head without prompts has one.
    pub fn formats(&self) -> usize {
        self.prompts.len().max(1)
    }

    /// The ids of these rows, in every format.
    pub fn tokens_in_use(&self, rows: &[Row], tokenizer: &Tokenizer) -> Result<BTreeSet<u32>> {
        let mut used = BTreeSet::new();
        for row in rows {
            let text = if self.head == Head::Spans {
                &row.text
            } else {
                tokenizer.head(&row.text, self.max_length)?
            };
            for prompt in &self.prompts {
                used.extend(prompt.ids(tokenizer, text)?);
            }
            if self.head != Head::Generate {
                used.extend(tokenizer.encode(text)?);
            }
            for (_, value) in row.answer.items().into_iter().filter(|(_, value)| !text.contains(value)) {
                used.extend(tokenizer.encode(&format!(" {value}"))?);
            }
        }
        for phrase in self.schema.phrases().iter().filter(|_| self.head == Head::Generate) {
            used.extend(tokenizer.phrase(phrase)?);
        }
        Ok(used)
    }

    /// Sets the lengths from the longest training answer and the positions that the base has.
    pub fn fit(mut self, rows: &[Row], tokenizer: &Tokenizer, positions: usize) -> Result<Self> {
        /// A text can take a few more tokens inside a prompt than alone.
        const SLACK: usize = 4;
        let mut frame = tokenizer.framed(&[]).len();
        for prompt in &self.prompts {
            frame = frame.max(prompt.ids(tokenizer, "")?.len() + SLACK);
        }
        let room = positions.saturating_sub(frame);
        if self.head == Head::Generate {
            let mut longest = 0;
            for row in rows {
                longest = longest.max(answer_ids(&self.schema, tokenizer, row)?.len());
            }
            self.max_answer = (2 * longest + 16).min(longest.max(room / 2)).min(room * 3 / 4);
        }
        self.max_length = self.max_length.min(room - self.max_answer);
        if self.max_length == 0 {
            return Err(bad_input(
                format!("the base's {positions} positions leave no room for a text"),
                "choose another base",
            ));
        }
        self.context = frame + self.max_length + self.max_answer;
        Ok(self)
    }

    /// Every way of asking. `predict` uses the first, and gates judge those with its decoding.
    pub fn ways(&self, decoding: Decoding) -> Vec<Way> {
        if self.head != Head::Generate {
            return vec![Way::FIRST];
        }
        let other = if decoding == Decoding::Free { Decoding::Constrained } else { Decoding::Free };
        let with = |decoding| (0..self.prompts.len()).map(move |prompt| Way { prompt, decoding });
        with(decoding).chain(with(other)).collect()
    }

    /// A way's format and decoding, where the head has such things.
    pub fn manner(&self, way: Way) -> Option<(Format, Decoding)> {
        self.prompts.get(way.prompt).map(|prompt| (prompt.format, way.decoding))
    }
}

#[cfg(test)]
impl Spec {
    pub fn sample() -> Self {
        Self::new(Head::Generate, Schema::learn(&[]), &[Format::Raw], &[], 40)
    }
}
