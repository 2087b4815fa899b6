//! How long training will take, and what to give up so that it fits a time budget.

use anyhow::{Result, ensure};
use toolkit_runtime::choices::LongTexts;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::Reads;

use crate::device::TrainDevice;
use crate::plan::Plan;
use crate::settings::Settings;
use crate::speed::{Size, Speed};
use crate::start::Start;

/// The share of the time that is planned for. The rest is for a machine that slows down.
const PLANNED: f64 = 0.88;
/// A forward pass, against a training step.
const INFERENCE: f64 = 0.35;
/// With this many steps, reading more or going deeper is worth more than further steps.
const ENOUGH_STEPS: usize = 800;
const SAMPLE_ROWS: usize = 500;

/// A training that has not begun, and the device's speed at it.
pub struct Forecast {
    architecture: Architecture,
    settings: Settings,
    speed: Speed,
    /// Of the examples of `sampled_rows` rows.
    sizes: Vec<Size>,
    sampled_rows: usize,
    rows: Rows,
    max_length: usize,
    /// The tokens around a text.
    frame: usize,
    may_shorten: bool,
    may_drop_layers: bool,
}

#[derive(Clone, Copy)]
pub struct Rows {
    /// In one epoch.
    pub trained: usize,
    pub validation: usize,
}

impl Forecast {
    /// `depth_is_open` if the recipe names no `layers`.
    pub fn new(
        start: &Start,
        layers: &[usize],
        depth_is_open: bool,
        rows: Rows,
        device: &TrainDevice,
    ) -> Result<Self> {
        let architecture = start.architecture(layers)?;
        let settings = start.settings(&architecture);
        let sample: Vec<_> =
            start.rows.iter().step_by(start.rows.len().div_ceil(SAMPLE_ROWS).max(1)).collect();
        let examples: Vec<_> =
            sample.iter().flat_map(|row| start.task.examples(row, 0).unwrap_or_default()).collect();
        ensure!(!examples.is_empty(), "no training row fits the model");
        let reading = &start.options.reading;
        // A spans head's batches count windows.
        let by_windows = architecture.output.reads == Reads::EachToken;
        let sampled_rows = if by_windows { examples.len() } else { sample.len() };
        let counted = |rows: usize| rows * sampled_rows / sample.len();
        Ok(Self {
            speed: Speed::measure(&architecture, &settings, &examples, device)?,
            sizes: examples.iter().map(Size::of).collect(),
            sampled_rows,
            rows: Rows { trained: counted(rows.trained), validation: counted(rows.validation) },
            max_length: start.task.head.lengths().max_length,
            frame: start.task.tokenizer.framed(&[]).len(),
            may_shorten: architecture.output.reads == Reads::Pooled
                && reading.max_length.is_none()
                && reading.long_texts != Some(LongTexts::Windows),
            // A decoder's first layers are a poor cut, and a trained model or a fitted head has learnt with all layers.
            may_drop_layers: depth_is_open
                && !architecture.family.decoder
                && !start.has_parent
                && start.few_shot.is_none(),
            architecture,
            settings,
        })
    }

    /// With nothing given up.
    pub fn whole(&self) -> Plan {
        let Settings { epochs, steps, .. } = self.settings;
        Plan {
            max_length: self.max_length,
            layers: self.architecture.layers.len(),
            epochs,
            steps,
            cuts: None,
        }
    }

    fn steps_per_epoch(&self) -> usize {
        self.rows.trained.div_ceil(self.settings.batch_size)
    }

    fn steps(&self, plan: &Plan) -> usize {
        (plan.epochs * self.steps_per_epoch()).min(plan.steps.unwrap_or(usize::MAX))
    }

    /// Of one step, and of one pass over the validation rows.
    fn costs(&self, plan: &Plan) -> (f64, f64) {
        let mut arch = self.architecture.clone();
        arch.layers.truncate(plan.layers);
        let longest =
            if plan.max_length < self.max_length { plan.max_length + self.frame } else { usize::MAX };
        let products = |size: &Size| Size { tokens: size.tokens.min(longest), ..*size }.products(&arch);
        let row =
            self.speed.per_product * self.sizes.iter().map(products).sum::<f64>() / self.sampled_rows as f64;
        let batch = self.settings.batch_size.min(self.rows.trained) as f64;
        let step = row * batch + self.speed.per_parameter * arch.parameters() as f64;
        (step, INFERENCE * row * self.rows.validation as f64)
    }

    /// What follows the last step: the validation rows are scored once more, and calibrated on.
    pub fn closing_seconds(&self, plan: &Plan) -> f64 {
        let (_, validation) = self.costs(plan);
        2.0 * validation
    }

    /// For the whole model to answer this many rows.
    pub fn answering_seconds(&self, rows: usize) -> f64 {
        let (_, validation) = self.costs(&self.whole());
        validation * rows as f64 / self.rows.validation.max(1) as f64
    }

    pub fn seconds(&self, plan: &Plan) -> f64 {
        let (step, validation) = self.costs(plan);
        self.steps(plan) as f64 * step + plan.epochs as f64 * validation + self.closing_seconds(plan)
    }

    fn affordable_steps(&self, plan: &Plan, seconds: f64) -> usize {
        let (step, validation) = self.costs(plan);
        let with_validation = step + validation / self.steps_per_epoch() as f64;
        ((PLANNED * seconds - self.closing_seconds(plan)) / with_validation).max(1.0) as usize
    }

    /// Gives up, in this order and only as far as need be: all but three epochs, the text past 128 tokens, the third
    /// epoch, half of the layers, the text past 64 tokens, and steps. `keeps_epochs` if the recipe names them.
    pub fn fit(&self, seconds: f64, keeps_epochs: bool) -> Plan {
        let whole = self.whole();
        let depth = whole.layers;
        let mut ladder: Vec<(usize, usize, usize)> =
            [usize::MAX, 384, 256, 192, 128].into_iter().map(|length| (length, depth, 3)).collect();
        ladder.extend([(128, depth, 2), (128, (2 * depth).div_ceil(3), 2), (128, depth.div_ceil(2), 2)]);
        ladder.push((64, depth.div_ceil(2), 1));
        let wanted = self.steps(&whole);
        let mut plan = whole.clone();
        for (length, layers, epochs) in ladder {
            if self.may_shorten {
                plan.max_length = length.min(whole.max_length);
            }
            if self.may_drop_layers {
                plan.layers = layers;
            }
            let enough =
                if keeps_epochs { wanted } else { (epochs * self.steps_per_epoch()).min(ENOUGH_STEPS) };
            if self.affordable_steps(&plan, seconds) >= enough.min(wanted) {
                break;
            }
        }
        let steps = self.affordable_steps(&plan, seconds);
        if steps < wanted {
            let per_epoch = self.steps_per_epoch();
            // A part of an epoch is worth taking only where there are few.
            let is_whole = steps >= 3 * per_epoch || steps.is_multiple_of(per_epoch);
            plan.epochs = if is_whole { steps / per_epoch } else { steps.div_ceil(per_epoch) };
            plan.steps = if is_whole { None } else { Some(steps) };
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::model::output::{Loss, Output};
    use toolkit_runtime::model::trained::Model;
    use toolkit_runtime::schema::Schema;

    use super::*;
    use crate::options::TrainSettings;

    /// Five epochs on 1,600 texts of 512 tokens, in six layers.
    fn forecast() -> Forecast {
        let labels = vec!["a".to_owned(), "b".to_owned()];
        let mut architecture =
            Model::sample("bert", Output::pooled(labels.clone(), Loss::Softmax), false).architecture;
        architecture.layers = vec![architecture.layers[0]; 6];
        let given = TrainSettings { epochs: Some(5), ..TrainSettings::default() };
        Forecast {
            settings: Settings::new(&given, &architecture, &Schema::Label { labels }, 1600, 514),
            architecture,
            speed: Speed { per_product: 1e-9, per_parameter: 1e-9 },
            sizes: vec![Size { tokens: 514, targets: 1 }],
            sampled_rows: 1,
            rows: Rows { trained: 1600, validation: 160 },
            max_length: 512,
            frame: 2,
            may_shorten: true,
            may_drop_layers: true,
        }
    }

    #[test]
    fn every_plan_fits_its_budget_and_epochs_go_before_length_and_length_before_depth() {
        let forecast = forecast();
        let whole = forecast.whole();
        let needed = forecast.seconds(&whole);
        assert_eq!(forecast.fit(2.0 * needed, false), whole);
        let mut plans = Vec::new();
        for halvings in 0..40 {
            let seconds = needed * 0.85_f64.powi(halvings);
            let plan = forecast.fit(seconds, false);
            assert!(forecast.seconds(&plan) <= seconds, "{plan}");
            assert!(plan.layers == 6 || plan.max_length <= 128, "{plan}");
            plans.push(plan);
        }
        assert_eq!((plans[0].max_length, plans[0].epochs), (512, 4));
        assert!(plans.is_sorted_by(|a, b| a.max_length >= b.max_length && a.layers >= b.layers));
        assert_eq!((plans[39].max_length, plans[39].layers), (64, 3));
    }

    #[test]
    fn what_the_recipe_states_is_given_up_last_or_never() {
        let forecast = forecast();
        let half = forecast.seconds(&forecast.whole()) / 2.0;
        assert_eq!(forecast.fit(half, true).epochs, 5);
        let plan =
            Forecast { may_shorten: false, may_drop_layers: false, ..forecast }.fit(half / 10.0, false);
        assert_eq!((plan.max_length, plan.layers, plan.epochs), (512, 6, 1));
        assert!(plan.steps.is_some_and(|steps| steps < 100));
    }
}
