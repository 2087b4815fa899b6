//! What the head settles on rows that the weights have not been trained on, such as a temperature or a tag scheme.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::engine::Engine;
use toolkit_runtime::head::Head;
use toolkit_runtime::head::interface::Validation;
use toolkit_runtime::model::param::{Module, ParamKind};
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::novelty::Novelty;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::main_score;
use toolkit_runtime::task::Task;
use toolkit_store::log;

use crate::device::TrainDevice;
use crate::options::ModelOptions;

/// What has been found out on the validation rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibration {
    pub head: Head,
    /// The main metric, as `predict` would answer.
    pub score: f64,
    /// `None` for weights that were trained on other rows than the task's.
    pub novelty: Option<Novelty>,
    /// What to add to each class's bias.
    pub(crate) bias_shifts: Vec<f32>,
}

impl Calibration {
    /// `train` are the rows that the weights have seen.
    pub fn new(task: &Task, train: &[Row], validation: Validation) -> Result<Self> {
        let Validation { tokenizer, load_engine, rows, foreign_weights, .. } = validation;
        let mut head = task.head.clone();
        let calibrated = head.calibrate(validation)?;
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let predictions = match calibrated.predictions {
            Some(predictions) => predictions,
            None => head.predict(tokenizer, load_engine().as_mut(), &texts, DecodeOptions::FIRST)?,
        };
        Ok(Self {
            score: main_score(rows, &predictions),
            novelty: (!foreign_weights).then(|| Novelty::fit(&*head, train, rows, &predictions)),
            bias_shifts: calibrated.bias_shifts,
            head,
        })
    }
}

pub struct Finish<'a> {
    pub name: &'a str,
    pub options: &'a ModelOptions,
    /// Whether the base is a model that was trained here.
    pub has_parent: bool,
    pub train: &'a [Row],
    pub validation: &'a [Row],
    pub device: &'a TrainDevice,
}

impl Finish<'_> {
    /// Calibrates the final weights.
    pub fn run(&self, task: &Task, model: &mut Model) -> Result<Calibration> {
        let trains = self.options.trains();
        let bias = Module::Head.param().with(ParamKind::Bias);
        let load_engine =
            || -> Box<dyn Engine> { self.device.load(&model.architecture, model.weights.clone()).engine() };
        let validation = Validation {
            tokenizer: &task.tokenizer,
            load_engine: &load_engine,
            rows: self.validation,
            foreign_weights: !trains && !self.has_parent,
            // Class weights ask for a lean, which a shift would undo.
            may_shift_bias: trains
                && self.options.train.class_weights.is_none()
                && model.weights.contains_key(&bias),
        };
        let calibration = Calibration::new(task, self.train, validation)?;
        // The shifts go into the head's bias, so that every runtime has them.
        if let Some(bias) = model.weights.get_mut(&bias) {
            for ((bias, shift), (label, _)) in
                bias.iter_mut().zip(&calibration.bias_shifts).zip(task.head.classes())
            {
                if *shift != 0.0 {
                    let name = self.name;
                    log::info(format_args!(
                        "train {name}: `{label}` is shifted by {shift:+.2}, as the validation rows ask"
                    ));
                    *bias += shift;
                }
            }
        }
        Ok(calibration)
    }
}
