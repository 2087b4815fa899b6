//! What is settled on validation once the weights are: a label head's scores, and a checkpoint's tag scheme.

use anyhow::Result;
use burn::tensor::Device;

use super::Train;
use crate::data::Row;
use crate::model::{Model, Part, Role, Transformer};
use crate::recipe::Head;
use crate::task::{Reply, Spec, Task, Tokenizer, metrics};
use crate::{log, train};

impl Train<'_> {
    /// Returns the score that the model then has.
    pub(super) fn finish(
        &self,
        task: &mut Task,
        model: &mut Model,
        rows: &[Row],
        device: &Device,
    ) -> Result<f64> {
        let (given, transformer) =
            (&self.model.train, Transformer::new(&model.architecture, model.weights.clone(), device));
        let mut replies = train::validate(task, &transformer, rows)?;
        match task.spec.head {
            Head::Label => {
                // Class weights ask for a lean, which a shift would undo. Several labels have their thresholds.
                if given.epochs != Some(0) && given.class_weights.is_none() && !task.has_several_labels() {
                    shift_labels(self.name, task, model, rows, &mut replies);
                }
                task.calibrate(rows, &replies);
                for reply in &mut replies {
                    *reply = reply.logits.pop().map(|(_, logits)| task.decide(logits)).unwrap_or_default();
                }
            }
            // IOB1 has the same names as BIO, so only the answers tell which a checkpoint was taught.
            Head::Spans if self.model.parent.is_none() => {
                let iob1 = Task::new(
                    Spec { inside_opens: true, ..task.spec.clone() },
                    Tokenizer::new(&model.vocab)?,
                )?;
                let theirs = train::validate(&iob1, &transformer, rows)?;
                if metrics::main_score(rows, &theirs) > metrics::main_score(rows, &replies) {
                    (*task, replies) = (iob1, theirs);
                }
            }
            Head::Spans | Head::Generate => {}
        }
        Ok(metrics::main_score(rows, &replies))
    }
}

/// The shifts go into the head's bias, so that every runtime has them, and into the replies' logits.
fn shift_labels(name: &str, task: &Task, model: &mut Model, rows: &[Row], replies: &mut [Reply]) {
    let Some(bias) = model.weights.get_mut(&Part::Head.slot().with(Role::Bias)) else { return };
    let (shifts, labels) = (task.label_shifts(rows, replies), task.spec.schema.names());
    for (class, shift) in shifts.into_iter().enumerate().filter(|(_, shift)| *shift != 0.0) {
        let label = labels[class];
        log::info(format_args!(
            "train {name}: `{label}` is shifted by {shift:+.2}, to its share of validation"
        ));
        bias[(0, class)] += shift;
        replies.iter_mut().flat_map(|reply| &mut reply.logits).for_each(|(_, logits)| logits[class] += shift);
    }
}
