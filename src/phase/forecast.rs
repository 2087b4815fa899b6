//! How long a model would take to train on this machine, for `init` and `--dry-run`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use toolkit_runtime::host::Host;
use toolkit_store::{DigestCache, log};
use toolkit_train::device;
use toolkit_train::few_shot::Hints;
use toolkit_train::start::Start;

use super::budget;
use super::prepare::Prepare;
use super::train::Train;
use crate::pipeline::Context;
use crate::recipe::Recipe;

/// Logs the expected time, and returns its seconds. It downloads the base's config and tokenizer if need be, and
/// writes nothing to `artifacts`.
pub fn forecast(recipe: &Recipe, model: &str, artifacts: &Path, threads: usize) -> Option<f64> {
    let context = Context {
        artifacts,
        host: Host::detect(threads),
        read_only: true,
        remote: false,
        digests: &DigestCache::open(artifacts.join("work/digests.json")),
        finished: BTreeMap::new(),
    };
    match log::quietly(|| measure(recipe, model, &context)) {
        Ok((seconds, told)) => {
            log::info(format_args!("train {model}: {told}"));
            Some(seconds)
        }
        Err(error) => {
            log::info(format_args!("train {model}: its time cannot be measured yet: {error:#}"));
            None
        }
    }
}

fn measure(recipe: &Recipe, model: &str, context: &Context) -> Result<(f64, String)> {
    let train = Train::new(recipe, model);
    let given = &train.options.train;
    if !train.options.trains() {
        return Ok((0.0, "nothing is trained".into()));
    }
    let (rows, validation) = Prepare::new(recipe, &recipe.models[model].task).training_rows(context)?;
    let (base, parent) = train.base.locate_unpinned(context)?.open(context, &rows)?;
    let start = Start::outline(
        base,
        rows,
        Hints { has_teacher: train.teacher.is_some(), ..Hints::default() },
        &train.options,
        parent.as_ref(),
    )?;
    let layers = train.named_layers(start.base.architecture.layers.len())?;
    let device = device::choose(given.device, given.precision)?;
    let forecast = train.forecast(&start, &layers, validation, &device)?;
    let (seconds, mut told) = match given.minutes {
        Some(minutes) => {
            let plan = forecast.fit(60.0 * minutes, given.epochs.is_some());
            (forecast.seconds(&plan), budget::describe(&forecast, &plan, minutes))
        }
        None => {
            let seconds = forecast.seconds(&forecast.whole());
            let told =
                format!("expected to take about {}; `train.minutes` sets a budget", log::roughly(seconds));
            (seconds, told)
        }
    };
    if start.few_shot.is_some() && !train.unlabelled.files.is_empty() {
        told += "; the unlabelled texts come on top of that";
    }
    if recipe.models[model].searches() {
        told += "; the search then trains smaller models, and says at its start how long those will take";
    }
    Ok((seconds, format!("on {}, {told}", device.name)))
}
