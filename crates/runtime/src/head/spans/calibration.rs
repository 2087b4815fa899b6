//! What the head settles on validation rows: its tag scheme, how readily it gives a span, and its scores.

use std::ops::Range;

use anyhow::Result;

use super::levels::Level;
use super::{Logits, Tagger};
use crate::head::interface::{Calibrated, TaskHead, Validation};
use crate::prediction::Prediction;
use crate::row::Row;
use crate::score::calibration::Platt;
use crate::score::metrics::main_score;
use crate::score::outcomes::is_right;

/// What is tried as a shift of the outside tag's logit.
const OUTSIDE_SHIFTS: [f32; 8] = [-0.5, -1.0, -1.5, -2.0, -2.5, -3.0, -3.5, -4.0];
/// A shift is taken if it gains this much F1, on at least so many validation spans.
const LEAST_GAIN: f64 = 0.005;
const ENOUGH_SPANS: usize = 300;

impl Tagger {
    pub(super) fn fit_on(&mut self, validation: Validation) -> Result<Calibrated> {
        let Validation { tokenizer, load_engine, rows, foreign_weights, may_shift_bias } = validation;
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let mut logits = self.logits(tokenizer, &mut *load_engine(), &texts)?;
        // IOB1 has the same tags as BIO, so only the answers tell which of them a checkpoint was trained on.
        if foreign_weights {
            let mut iob1 = Self { iob1: true, ..self.clone() };
            iob1.prepare(tokenizer)?;
            let score = |head: &Self| main_score(rows, &head.decide_all(rows, &logits));
            if score(&iob1) > score(self) {
                *self = iob1;
            }
        }
        let spans: usize = rows.iter().map(|row| self.schema.copied(row).items().len()).sum();
        let may_shift = may_shift_bias && spans >= ENOUGH_SPANS;
        let bias_shifts = if may_shift { self.shift_outside(rows, &mut logits) } else { Vec::new() };
        self.fit_scores(rows, &logits);
        Ok(Calibrated { predictions: Some(self.decide_all(rows, &logits)), bias_shifts })
    }

    fn decide_all(&self, rows: &[Row], logits: &[Logits]) -> Vec<Prediction> {
        rows.iter().zip(logits).map(|(row, logits)| self.decide(&row.text, logits)).collect()
    }

    /// A tagger misses the names that training never showed it more often than it makes one up. Where validation shows
    /// that, the outside tag is made less likely. `logits` get the shifts that are returned.
    fn shift_outside(&self, rows: &[Row], logits: &mut [Logits]) -> Vec<f32> {
        let outside = |level: &Level| Some(level.classes.start + level.tags.target(None, true, false)?);
        let outside: Vec<usize> = self.levels.iter().filter_map(outside).collect();
        let mut applied = 0.0;
        let mut score_with = |shift: f32| {
            let of_words = logits.iter_mut().flat_map(|text| &mut text.by_byte[..text.words.len()]);
            for (_, word) in of_words {
                outside.iter().for_each(|class| word[*class] += shift - applied);
            }
            applied = shift;
            main_score(rows, &self.decide_all(rows, logits))
        };
        let mut best = (score_with(0.0) + LEAST_GAIN, 0.0);
        for shift in OUTSIDE_SHIFTS {
            let score = score_with(shift);
            if score > best.0 {
                best = (score, shift);
            }
        }
        let (_, shift) = best;
        score_with(shift);
        (0..self.tag_count()).map(|class| if outside.contains(&class) { shift } else { 0.0 }).collect()
    }

    fn fit_scores(&mut self, rows: &[Row], logits: &[Logits]) {
        self.span_scores = Some(Platt::IDENTITY);
        let mut outcomes = Vec::new();
        for (row, logits) in rows.iter().zip(logits).filter(|(_, logits)| logits.are_finite()) {
            let gold = row.answer.items_with_offsets();
            let (spans, _) = self.spans(&row.text, logits);
            outcomes.extend(spans.iter().filter_map(|span| Some((span.score?, is_right(&gold, span)))));
        }
        self.span_scores = Some(Platt::fit(&outcomes));

        let places: Vec<Range<usize>> = self.placed_choices().map(|(_, classes)| classes).collect();
        for (choice, classes) in self.choices.iter_mut().zip(places) {
            choice.fit_temperature(rows.iter().zip(logits).filter_map(|(row, logits)| {
                let (_, mean) = logits.by_byte.get(logits.words.len())?;
                Some((&row.answer, &mean[classes.clone()]))
            }));
        }
    }
}
