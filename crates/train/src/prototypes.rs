//! A new head's first weights: each class's row points at the mean of its examples. Training then starts from a
//! working classifier, and does not first drag the pretrained layers after a random one.

use std::collections::BTreeMap;

use anyhow::Result;
use ndarray::Axis;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::{Loss, Reads};
use toolkit_runtime::model::param::{Module, ParamKind};
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::calibration::softmax;
use toolkit_runtime::task::Task;

use crate::device::TrainDevice;
use crate::model::inference::Inference;
use crate::objective::layout;

const ROWS_A_LABEL: usize = 16;
/// Of all labels together, where there are few.
const FEWEST_ROWS: usize = 160;
const PASS_TOKENS: usize = 2048;
/// The logit of a feature that points straight along a class's row.
const SHARPNESS: f32 = 8.0;

pub fn fill_head(
    task: &Task,
    rows: &[Row],
    arch: &Architecture,
    mut weights: Weights,
    device: &TrainDevice,
) -> Result<Weights> {
    let model = device.load(arch, weights.clone());
    let picks_one = arch.output.reads == Reads::Pooled && arch.output.loss == Loss::Softmax;
    let each = if picks_one { ROWS_A_LABEL.max(FEWEST_ROWS / arch.classes()) } else { ROWS_A_LABEL };
    let examples: Vec<Example> =
        sample(rows, each).into_iter().flat_map(|row| task.examples(row, 0).unwrap_or_default()).collect();
    let features = features(model.as_ref(), arch, &examples)?;
    let trust = if picks_one { trust(arch, &examples, &features) } else { 1.0 };
    let head = prototypes(arch, &examples, features) * trust;

    weights.insert(Module::Head.param(), head);
    // Most tags are `O` and most of several labels are absent, which the bias can say from the start.
    let is_skewed = arch.output.loss == Loss::Sigmoid || arch.output.reads == Reads::EachToken;
    if is_skewed && let Some(bias) = weights.get_mut(&Module::Head.param().with(ParamKind::Bias)) {
        for (bias, share) in bias.iter_mut().zip(smoothed_shares(arch, &examples)) {
            *bias = share.ln();
        }
    }
    Ok(weights)
}

/// As [`fill_head`], for the `new` classes of a trained head. Their rows get the length that the others have.
pub fn fill_classes(
    task: &Task,
    rows: &[Row],
    arch: &Architecture,
    mut weights: Weights,
    new: &[usize],
    device: &TrainDevice,
) -> Result<Weights> {
    let old: Vec<usize> = (0..arch.classes()).filter(|class| !new.contains(class)).collect();
    let mut filled = fill_head(task, rows, arch, weights.clone(), device)?;
    let param = Module::Head.param();
    let (Some(head), Some(fresh)) = (weights.get_mut(&param), filled.get_mut(&param)) else {
        return Ok(filled);
    };
    if old.is_empty() {
        return Ok(filled);
    }
    let length = (head.select(Axis(0), &old).pow2().sum() / old.len() as f32).sqrt();
    for &class in new {
        let row = fresh.row(class);
        head.row_mut(class).assign(&(&row * (length / row.dot(&row).sqrt().max(1e-6))));
    }
    if let Some(bias) = weights.get_mut(&param.with(ParamKind::Bias)) {
        let least = old.iter().map(|class| bias[(0, *class)]).fold(f32::MAX, f32::min);
        for &class in new {
            bias[(0, class)] = least;
        }
    }
    Ok(weights)
}

/// What the head reads, with one row for each target of the examples.
fn features(model: &dyn Inference, arch: &Architecture, examples: &[Example]) -> Result<Matrix> {
    let longest = examples.iter().map(|example| example.ids.len()).max().unwrap_or(1);
    let mut features = Matrix::zeros((0, arch.hidden_size));
    for together in examples.chunks((PASS_TOKENS / longest).max(1)) {
        let found = model.features(&layout(arch, together))?;
        features.append(Axis(0), found.view())?;
    }
    Ok(features)
}

/// The head's matrix: for each class, the direction in which its features stand out from the mean.
fn prototypes(arch: &Architecture, examples: &[Example], mut features: Matrix) -> Matrix {
    let count = features.nrows().max(1) as f32;
    let mean = features.sum_axis(Axis(0)) / count;
    features -= &mean;
    let spread = (features.pow2().sum() / count).sqrt().max(1e-6);
    // Features that hardly differ would get huge rows, which magnify the rounding of int8 as well.
    let spread = spread.max(0.5 * mean.dot(&mean).sqrt());
    let mut head = Matrix::zeros((arch.classes(), arch.hidden_size));
    for (target, feature) in examples.iter().flat_map(|example| &example.targets).zip(features.rows()) {
        for (class, _) in &target.classes {
            head.row_mut(*class as usize).scaled_add(1.0, &feature);
        }
    }
    for mut row in head.rows_mut() {
        // Square to the mean feature, a row needs no bias, which a decoder's label head lacks.
        let along = row.dot(&mean) / mean.dot(&mean).max(1e-12);
        row.scaled_add(-along, &mean);
        row *= SHARPNESS / spread / row.dot(&row).sqrt().max(1e-6);
    }
    head
}

/// What the head is scaled by: the factor at which prototypes from one half of the examples best predict the other.
/// Where the base cannot tell the classes apart yet, a head that is sure of itself would be wrong, and the quickest
/// way for training to mend that is to give every text the same features.
fn trust(arch: &Architecture, examples: &[Example], features: &Matrix) -> f32 {
    let mut order: Vec<usize> = (0..examples.len()).collect();
    let class = |example: usize| examples[example].targets[0].classes[0].0 as usize;
    order.sort_by_key(|example| class(*example));
    let halves: [Vec<usize>; 2] = [0, 1].map(|half| order.iter().copied().skip(half).step_by(2).collect());
    let mut scored = Vec::new();
    for (known, new) in [(&halves[0], &halves[1]), (&halves[1], &halves[0])] {
        let own: Vec<Example> = known.iter().map(|example| examples[*example].clone()).collect();
        let head = prototypes(arch, &own, features.select(Axis(0), known));
        scored
            .extend(new.iter().map(|example| (class(*example), head.dot(&features.row(*example)).to_vec())));
    }
    let loss = |factor: f32| -> f64 {
        scored.iter().map(|(class, logits)| -softmax(logits, f64::from(factor).recip())[*class].ln()).sum()
    };
    [1.0, 0.5, 0.25, 0.1, 0.03].into_iter().min_by(|a, b| loss(*a).total_cmp(&loss(*b))).unwrap_or(1.0)
}

/// How often each class is right, of the targets that could name it. A half is added, so that an unseen class has a logarithm.
fn smoothed_shares(arch: &Architecture, examples: &[Example]) -> Vec<f32> {
    let mut counts = vec![0.5; arch.classes()];
    let mut targets: BTreeMap<(u32, u32), f32> = BTreeMap::new();
    for target in examples.iter().flat_map(|example| &example.targets) {
        let among = target.among.clone().unwrap_or(0..arch.classes() as u32);
        *targets.entry((among.start, among.end)).or_insert(1.0) += 1.0;
        for (class, _) in &target.classes {
            counts[*class as usize] += 1.0;
        }
    }
    for ((start, end), total) in targets {
        counts[start as usize..end as usize].iter_mut().for_each(|count| *count /= total);
    }
    counts
}

/// Some rows of every label, in an order that owes nothing to the file's.
fn sample(rows: &[Row], each: usize) -> Vec<&Row> {
    let mut shuffled: Vec<&Row> = rows.iter().collect();
    shuffled.sort_by_cached_key(|row| Digest::of(&row.text));
    let mut sample = Vec::new();
    let mut taken: BTreeMap<&str, usize> = BTreeMap::new();
    for row in shuffled {
        let mut names: Vec<&str> = row.answer.items().into_iter().map(|(name, _)| name).collect();
        if names.is_empty() {
            names.push("");
        }
        if names.iter().any(|name| taken.get(name).is_none_or(|count| *count < each)) {
            for name in names {
                *taken.entry(name).or_default() += 1;
            }
            sample.push(row);
        }
    }
    sample
}
