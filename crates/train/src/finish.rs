//! What the head settles on validation once the weights are final, such as a temperature or a tag scheme.

use anyhow::Result;
use toolkit_runtime::head::interface::Validation;
use toolkit_runtime::model::param::{Module, ParamKind};
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::main_score;
use toolkit_runtime::task::Task;
use toolkit_store::log;

use crate::device::TrainDevice;
use crate::fine_tune::validate;
use crate::options::ModelOptions;

pub struct Finish<'a> {
    pub name: &'a str,
    pub options: &'a ModelOptions,
    /// Whether the base is a model that a search has trained.
    pub has_parent: bool,
    pub validation: &'a [Row],
    pub device: &'a TrainDevice,
}

impl Finish<'_> {
    /// Returns the validation score that the model then has. `best_score` is its best epoch's, if it had any.
    pub fn run(&self, task: &mut Task, model: &mut Model, best_score: Option<f64>) -> Result<f64> {
        let trains = self.options.trains();
        let bias = Module::Head.param().with(ParamKind::Bias);
        let load = |model: &Model| self.device.load(&model.architecture, model.weights.clone());
        // Class weights ask for a lean, which a shift would undo.
        let may_shift_bias =
            trains && self.options.train.class_weights.is_none() && model.weights.contains_key(&bias);
        let calibrated = task.head.calibrate(Validation {
            tokenizer: &task.tokenizer,
            load_engine: &|| load(model).engine(),
            rows: self.validation,
            foreign_weights: !trains && !self.has_parent,
            may_shift_bias,
        })?;
        // The shifts go into the head's bias, so that every runtime has them.
        if let Some(bias) = model.weights.get_mut(&bias) {
            let classes = task.head.classes();
            for ((bias, shift), (label, _)) in bias.iter_mut().zip(calibrated.bias_shifts).zip(classes) {
                if shift != 0.0 {
                    let name = self.name;
                    log::info(format_args!(
                        "train {name}: `{label}` is shifted by {shift:+.2}, to its share of validation"
                    ));
                    *bias += shift;
                }
            }
        }
        match calibrated.score.or(best_score) {
            Some(score) => Ok(score),
            None => Ok(main_score(self.validation, &validate(task, load(model).as_ref(), self.validation)?)),
        }
    }
}
