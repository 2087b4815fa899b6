//! What is chosen for the whole text, from the mean of its words' logits: a record's label, and each field that has a
//! closed list.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::model::output::Loss;
use crate::row::{Answer, Row};
use crate::schema::{FieldRule, Listed, Schema};
use crate::score::calibration::{Outcomes, softmax};

/// One softmax.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    /// Absent for the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// One for each logit. `None` stands for no value.
    pub values: Vec<Option<String>>,
    /// The logits are divided by this.
    temperature: f64,
}

/// The label's choice comes first. A field that can have several values has a choice of yes or no for each.
pub fn plan(schema: &Schema, rows: &[Row]) -> Vec<Choice> {
    let choice = |rule: Option<&FieldRule>, may_lack: bool, values: &[String]| Choice {
        field: rule.map(|rule| rule.name.clone()),
        values: may_lack.then_some(None).into_iter().chain(values.iter().cloned().map(Some)).collect(),
        temperature: 1.0,
    };
    let mut choices = Vec::new();
    if !schema.labels().is_empty() {
        choices.push(choice(None, false, schema.labels()));
    }
    for rule in schema.rules().iter().filter(|rule| rule.is_chosen()) {
        if rule.list == Listed::Never {
            let may_lack = rows.iter().any(|row| values_of(&row.answer, Some(&rule.name)).is_empty());
            choices.push(choice(Some(rule), may_lack, &rule.choices));
        } else {
            choices.extend(rule.choices.chunks(1).map(|one| choice(Some(rule), true, one)));
        }
    }
    choices
}

/// A field's values, or without a field the label.
fn values_of<'a>(answer: &'a Answer, field: Option<&str>) -> BTreeSet<&'a str> {
    let Some(name) = field else { return answer.label().into_iter().collect() };
    let own = answer.fields().unwrap_or_default().iter().filter(|field| field.name == name);
    own.flat_map(|field| &field.values).map(String::as_str).filter(|value| !value.trim().is_empty()).collect()
}

impl Choice {
    /// Unique among a head's classes.
    pub fn class_names(&self) -> Vec<String> {
        let field = self.field.as_ref().map_or("label".into(), |field| format!("fields.{field}"));
        let name = |value: &Option<String>| match (value, self.values.as_slice()) {
            (Some(value), _) => format!("{field}={value}"),
            (None, [None, Some(only)]) => format!("{field}!={only}"),
            (None, _) => format!("{field}="),
        };
        self.values.iter().map(name).collect()
    }

    /// The place of the right value. `None` where the answer has withheld its label.
    pub fn target(&self, answer: &Answer) -> Result<Option<usize>> {
        let given = values_of(answer, self.field.as_deref());
        let place =
            self.values.iter().position(|value| value.as_deref().is_some_and(|value| given.contains(value)));
        match (place.or(self.values.iter().position(Option::is_none)), given.first()) {
            (None, Some(unknown)) => bail!("the model cannot choose `{unknown}`"),
            (place, _) => Ok(place),
        }
    }

    pub fn scores(&self, logits: &[f32]) -> Vec<f64> {
        softmax(logits, self.temperature)
    }

    /// The first of the likeliest values, and its score.
    pub fn decide(&self, logits: &[f32]) -> (Option<&str>, f64) {
        let scored = self.values.iter().map(Option::as_deref).zip(self.scores(logits));
        scored.rev().max_by(|(_, a), (_, b)| a.total_cmp(b)).unwrap_or_default()
    }

    /// From held-out answers, each with this choice's logits.
    pub fn fit_temperature<'a>(&mut self, answered: impl Iterator<Item = (&'a Answer, &'a [f32])>) {
        let classes = self.values.len();
        let (truths, logits): (Vec<Vec<bool>>, Vec<&[f32]>) = answered
            .map(|(answer, logits)| {
                let right = self.target(answer).ok().flatten();
                ((0..classes).map(|class| Some(class) == right).collect(), logits)
            })
            .unzip();
        if !truths.is_empty() && classes > 1 {
            let outcomes =
                Outcomes { classes, loss: Loss::Softmax, truths, logits, probabilities: Box::new(softmax) };
            self.temperature = outcomes.temperature();
        }
    }
}
