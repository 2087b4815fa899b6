//! A new head's first weights: each class's row points at the mean of its examples. Training then starts from a
//! working classifier, and does not first drag the pretrained layers after a random one.

use std::collections::BTreeMap;

use anyhow::Result;
use burn::tensor::Device;
use ndarray::Axis;

use crate::data::Row;
use crate::model::{Architecture, Matrix, Part, Pass, Role, Sequence, Transformer, Weights, ops};
use crate::recipe::Head;
use crate::store::Digest;
use crate::task::Task;

const ROWS_A_LABEL: usize = 16;
/// The logit of a feature that points straight along a class's row.
const SHARPNESS: f32 = 8.0;

pub fn fill_head(task: &Task, rows: &[Row], shape: &Architecture, weights: Weights) -> Result<Weights> {
    let (model, examples) = (Transformer::new(shape, weights, &Device::flex()), sample(rows));
    let examples: Vec<_> =
        examples.into_iter().flat_map(|row| task.examples(row, 0).unwrap_or_default()).collect();
    let mut features = Matrix::zeros((0, shape.hidden_size));
    for together in
        examples.chunks((2048 / examples.iter().map(|one| one.ids.len()).max().unwrap_or(1)).max(1))
    {
        let sequences: Vec<_> = together
            .iter()
            .map(|one| Sequence { ids: &one.ids, past: &[], wanted: super::loss::wanted(&model, one, 0) })
            .collect();
        features.append(Axis(0), ops::download(model.features(&sequences, &mut Pass::default()))?.view())?;
    }
    let mean = features.sum_axis(Axis(0)) / features.nrows().max(1) as f32;
    features -= &mean;
    let spread = (features.pow2().sum() / features.nrows().max(1) as f32).sqrt().max(1e-6);
    // Features that hardly differ would get huge rows, which magnify the rounding of int8 as well.
    let spread = spread.max(0.5 * mean.dot(&mean).sqrt());
    let mut head = Matrix::zeros((shape.classes(), shape.hidden_size));
    let mut counts = vec![0.5_f32; shape.classes()];
    for (target, feature) in examples.iter().flat_map(|example| &example.targets).zip(features.rows()) {
        for (class, _) in &target.classes {
            head.row_mut(*class as usize).scaled_add(1.0, &feature);
            counts[*class as usize] += 1.0;
        }
    }
    for mut row in head.rows_mut() {
        // Square to the mean feature, a row needs no bias, which a decoder's label head lacks.
        let along = row.dot(&mean) / mean.dot(&mean).max(1e-12);
        row.scaled_add(-along, &mean);
        row *= SHARPNESS / spread / row.dot(&row).sqrt().max(1e-6);
    }
    let mut weights: Weights = model
        .tensors
        .into_iter()
        .map(|(slot, tensor)| Ok((slot, ops::download(tensor)?)))
        .collect::<Result<_>>()?;
    weights.insert(Part::Head.slot(), head);
    // Most tags are `O` and most of several labels are absent, which the bias can say from the start.
    if let Some(bias) = weights.get_mut(&Part::Head.slot().with(Role::Bias))
        && (task.has_several_labels() || task.spec.head == Head::Spans)
    {
        bias.iter_mut()
            .zip(counts)
            .for_each(|(bias, count)| *bias = (count / (features.nrows() + 1) as f32).ln());
    }
    Ok(weights)
}

/// Some rows of every label, in an order that owes nothing to the file's.
fn sample(rows: &[Row]) -> Vec<&Row> {
    let (mut rows, mut taken): (Vec<&Row>, BTreeMap<&str, usize>) = (rows.iter().collect(), BTreeMap::new());
    rows.sort_by_cached_key(|row| Digest::of(&row.text));
    rows.retain(|row| {
        let mut names: Vec<&str> = row.answer.items().into_iter().map(|(name, _)| name).collect();
        names.extend(names.is_empty().then_some(""));
        let needed = names.iter().any(|name| taken.get(name).is_none_or(|count| *count < ROWS_A_LABEL));
        names.into_iter().filter(|_| needed).for_each(|name| *taken.entry(name).or_default() += 1);
        needed
    });
    rows
}
