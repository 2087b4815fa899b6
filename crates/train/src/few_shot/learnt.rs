//! The head that few rows lead to, and how sure it is made: before fine-tuning, and after.

use anyhow::Result;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::novelty::Novelty;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::main_score;
use toolkit_runtime::task::Task;

use super::study::{CrossValidated, Findings, lead};
use crate::device::TrainDevice;
use crate::finish::Calibration;
use crate::frozen::embedding::features;
use crate::frozen::logistic::{self, Labelled, best, softmax};

/// How far from chance to certainty the head starts on its own rows. A head that is sure of them leaves fine-tuning
/// nothing to do.
const FIRST_CERTAINTY: f32 = 0.25;
/// The rows that show how large the fine-tuned model's logits are.
pub const SAMPLE: usize = 200;

pub struct Learnt {
    pub findings: Findings,
    /// The training rows that are the user's own. They come first.
    pub labelled: usize,
    pub pseudo_labelled: usize,
    pub head: Matrix,
    /// Unlabelled texts that are kept from training, where others are trained on, to stand for new ones.
    pub(super) unseen: Vec<Row>,
    pub(super) folds: Vec<usize>,
    pub(super) cross_validated: Option<CrossValidated>,
}

/// What to multiply the logits by, for [`FIRST_CERTAINTY`] on the `known` rows.
pub fn first_scale(logits: &Matrix, known: &[Labelled]) -> f32 {
    let chance = (logits.ncols() as f32).recip();
    let certainty = |probabilities: &Matrix| {
        known.iter().map(|one| probabilities[(one.row, one.class)]).sum::<f32>() / known.len() as f32
    };
    scale_for(logits, chance + FIRST_CERTAINTY * (1.0 - chance), 1.0, certainty)
}

/// The temperature at which the best label's mean probability is `accuracy`.
fn temperature_for(logits: &Matrix, accuracy: f32) -> f32 {
    let certainty = |probabilities: &Matrix| {
        probabilities.rows().into_iter().map(|row| best(row).1).sum::<f32>() / probabilities.nrows() as f32
    };
    scale_for(logits, accuracy, 4.0, certainty).recip()
}

/// The factor of the logits, up to `most`, at which their probabilities have the `wanted` certainty.
fn scale_for(logits: &Matrix, wanted: f32, most: f32, certainty: impl Fn(&Matrix) -> f32) -> f32 {
    let mut low = 0.0;
    let mut high = most;
    for _ in 0..10 {
        let middle = (low + high) / 2.0;
        if certainty(&softmax(logits * middle)) < wanted {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

impl Learnt {
    /// The temperature and the scale of novelty, from the cross-validated logits at the size of the final model's.
    /// `rows` are all that were trained on. `None` where they were too few to be cross-validated.
    pub fn calibrate(
        &self,
        task: &Task,
        rows: &[Row],
        model: &Model,
        device: &TrainDevice,
    ) -> Result<Option<Calibration>> {
        let Some(CrossValidated { logits, fitted_lead }) = &self.cross_validated else { return Ok(None) };
        let labelled = &rows[..self.labelled];
        let fit = |scale: f32| {
            let scaled = logits.rows().into_iter().map(|row| (&row * scale).to_vec()).collect();
            let mut head = task.head.clone();
            let predictions = head.calibrate_on_logits(labelled, scaled);
            (head, predictions)
        };
        let scale = match self.findings.accuracy_with_unlabelled.filter(|_| !self.unseen.is_empty()) {
            // The texts make the model surer of new ones than the cross-validated heads are.
            Some(accuracy) => {
                let own = sample_logits(task, &self.unseen, model, device)?;
                let (unscaled, _) = fit(1.0);
                temperature_for(&own, accuracy as f32) / unscaled.temperature().unwrap_or(1.0) as f32
            }
            None => lead(&sample_logits(task, labelled, model, device)?) / fitted_lead.max(1e-6),
        };
        let (head, predictions) = fit(scale);

        let is_held_out = |row: usize| self.folds.get(row) == Some(&0);
        let (held_out, others): (Vec<usize>, Vec<usize>) = (0..rows.len()).partition(|row| is_held_out(*row));
        let select = |places: &[usize]| places.iter().map(|row| rows[*row].clone()).collect::<Vec<_>>();
        let own: Vec<_> = held_out.iter().filter_map(|row| predictions.get(*row).cloned()).collect();
        let mut novelty = Novelty::fit(&*head, &select(&others), &select(&held_out), &own);
        novelty.add(&*head, &select(&held_out));
        let score = main_score(labelled, &predictions);
        Ok(Some(Calibration { head, score, novelty: Some(novelty), bias_shifts: Vec::new() }))
    }
}

fn sample_logits(task: &Task, rows: &[Row], model: &Model, device: &TrainDevice) -> Result<Matrix> {
    let arch = &model.architecture;
    let texts: Vec<&str> =
        rows.iter().step_by(rows.len().div_ceil(SAMPLE)).map(|row| row.text.as_str()).collect();
    let features = features(task, arch, device.load(arch, model.weights.clone()).as_ref(), &texts)?;
    Ok(logistic::logits(&features, &model.weights[&arch.head()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_temperature_makes_the_mean_score_the_accuracy() {
        // Odds of 4 to 1 are a logit of ln 4.
        let logits = ndarray::array![[6.0, 0.0], [0.0, 6.0]];
        assert!((temperature_for(&logits, 0.8) - 6.0 / 4_f32.ln()).abs() < 0.1);
    }
}
