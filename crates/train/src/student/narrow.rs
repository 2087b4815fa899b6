//! A narrow student's first weights. Its states are the parent's, projected on the directions in which those vary most.
//! Each of its layers takes the heads and neurons that add most in one of the parent's. Each matrix is then fitted by
//! least squares, in the order of the forward pass, so that it makes up for the errors before it and for the layers
//! that are skipped.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use burn::tensor::Tensor;
use ndarray::{Array1, Axis, s};
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::activation::Activate;
use toolkit_runtime::kernels::linear::linear;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::Output;
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::weights::Weights;

use crate::base::initial;
use crate::cpu::ops::attention::Attention;
use crate::cpu::ops::{Operation, download};
use crate::cpu::transformer::{Pass, Transformer};
use crate::least_squares::{Affine, mean, projection, ridge, unit_covariance};
use crate::model::forward::{self, Cache, Operations};
use crate::model::layout::{Layout, Sequence};

/// The spread of the token table's values, to which the learning rates are suited.
const TABLE_SPREAD: f32 = 0.05;

/// A fine-tuned model, and what it computed for some texts. Each matrix has a row for each of their tokens.
struct Parent<'a> {
    arch: &'a Architecture,
    weights: Weights,
    /// The sum of the tables' rows.
    embedded: Matrix,
    /// What each layer reads, and then the head.
    states: Vec<Matrix>,
    /// Of the other matrices.
    inputs: BTreeMap<ParamId, Matrix>,
}

/// A student whose weights are being filled in.
struct Fitting<'a> {
    parent: Parent<'a>,
    arch: &'a Architecture,
    layout: &'a Layout,
    /// As [the student's width, the parent's].
    projection: Matrix,
    weights: Weights,
}

/// Layer `i` of the `student` starts from the parent's `layers[i]`. Both have the same tokens, which `texts` are in. The
/// head says nothing yet.
pub fn first_weights(
    (parent, weights): (&Architecture, Weights),
    student: &Architecture,
    layers: &[usize],
    texts: &[Vec<u32>],
    seed: u64,
) -> Result<Weights> {
    let sequences: Vec<_> =
        texts.iter().map(|ids| Sequence { ids, past: &[], wanted: (0..ids.len()).collect() }).collect();
    let layout = Layout::new(&sequences, 0);
    let parent = Parent::record(parent, weights, &layout)?;
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let projection = projection(parent.covariance().view(), student.hidden_size, &mut random);
    let weights = student.params().into_iter().map(|param| (param, initial(student, param))).collect();
    let mut fitting = Fitting { parent, arch: student, layout: &layout, projection, weights };

    let mut hidden = fitting.embed(&mut random);
    for (layer, &first) in layers.iter().enumerate() {
        let end = layers.get(layer + 1).copied().unwrap_or(fitting.parent.arch.layers.len());
        hidden = fitting.attention(layer, hidden, first, end);
        hidden = fitting.mlp(layer, hidden, first, end);
    }
    Ok(fitting.weights)
}

impl<'a> Parent<'a> {
    fn record(arch: &'a Architecture, weights: Weights, layout: &Layout) -> Result<Self> {
        let tagging = Architecture { output: Output::each_token(Vec::new()), ..arch.clone() };
        let model = Transformer::new(&tagging, weights.clone());
        let seen = RefCell::new(BTreeMap::new());
        let observe = |param: ParamId, input: &Tensor<2>| {
            seen.borrow_mut().insert(param, input.clone());
        };
        let mut pass = Pass::new(&model, layout);
        pass.observer = Some(&observe);
        let embedded = download(pass.look_up())?;
        let features = forward::features(&pass, &mut Cache::new()).context("no training row has a token")?;

        let mut seen = seen.take();
        let mut states: Vec<Tensor<2>> =
            (0..arch.layers.len()).filter_map(|layer| seen.remove(&Module::Qkv.of(layer))).collect();
        states.push(seen.remove(&Module::Dense.param()).unwrap_or(features));
        Ok(Self {
            arch,
            weights,
            embedded,
            states: states.into_iter().map(download).collect::<Result<_>>()?,
            inputs: seen
                .into_iter()
                .map(|(param, input)| Ok((param, download(input)?)))
                .collect::<Result<_>>()?,
        })
    }

    /// With the embedding norm's weights, which say how much each column counts.
    fn weighted(&self, rows: &Matrix) -> Matrix {
        rows * &self.weights[&Module::EmbeddingNorm.param()]
    }

    /// Half is that of the layers' outputs, a quarter that of the texts' tokens, and a quarter that of all tokens.
    fn covariance(&self) -> Matrix {
        let table = self.weighted(&self.weights[&Module::Embedding.param()]);
        let mut covariance = (unit_covariance(&table) + unit_covariance(&self.states[0])) / 4.0;
        for state in &self.states[1..] {
            covariance.scaled_add(0.5 / self.arch.layers.len() as f32, &unit_covariance(state));
        }
        covariance
    }

    fn output(&self, param: ParamId, input: &Matrix) -> Matrix {
        let bias = self.weights.get(&param.with(ParamKind::Bias));
        linear(input.view(), self.weights[&param].view(), bias.map(|bias| bias.view()))
    }
}

impl Fitting<'_> {
    fn project(&self, rows: &Matrix) -> Matrix {
        linear(rows.view(), self.projection.view(), None)
    }

    /// The student's norms start without weights or biases of their own.
    fn norm(&self, rows: &Matrix) -> Matrix {
        self.arch.norm().normalize(rows.view(), Matrix::ones((1, rows.ncols())).view(), None)
    }

    /// What the student should hold where the parent holds `state`.
    fn target(&self, state: &Matrix) -> Matrix {
        self.norm(&self.project(&(state - mean(state))))
    }

    /// Sets a matrix and its bias, and returns what they give.
    fn fit(&mut self, param: ParamId, inputs: &Matrix, targets: &Matrix) -> Matrix {
        let Affine { weight, bias } = ridge(inputs, targets);
        let outputs = linear(inputs.view(), weight.view(), Some(bias.view()));
        self.weights.insert(param, weight);
        self.weights.insert(param.with(ParamKind::Bias), bias);
        outputs
    }

    /// Sets the tables, and returns the first layer's input.
    fn embed(&mut self, random: &mut impl Rng) -> Matrix {
        let Parent { arch: parent, weights, embedded, .. } = &self.parent;
        let project = |rows: &Matrix| self.project(&self.parent.weighted(rows));
        let tokens = project(&(&weights[&Module::Embedding.param()] - mean(embedded)));
        let scale = TABLE_SPREAD / tokens.std(0.0).max(1e-12);
        let first = parent.position_offset;
        let positions = match weights.get(&Module::Positions.param()) {
            Some(table) => {
                project(&table.slice(s![first..first + self.arch.positions, ..]).to_owned()) * scale
            }
            None => Matrix::from_shape_simple_fn(self.arch.shape(Module::Positions.param()), || {
                random.random_range(-0.3..0.3) * TABLE_SPREAD
            }),
        };
        let types = match weights.get(&Module::TokenTypes.param()) {
            Some(table) => project(&table.select(Axis(0), &[0, 1.min(table.nrows() - 1)])) * scale,
            None => Matrix::zeros(self.arch.shape(Module::TokenTypes.param())),
        };
        let tokens = tokens * scale;

        let Layout { ids, positions: places, .. } = self.layout;
        let kinds = self.layout.token_types(self.arch);
        let sums =
            tokens.select(Axis(0), ids) + positions.select(Axis(0), places) + types.select(Axis(0), &kinds);
        self.weights.insert(Module::Embedding.param(), tokens);
        self.weights.insert(Module::Positions.param(), positions);
        self.weights.insert(Module::TokenTypes.param(), types);
        self.norm(&sums)
    }

    /// How much each input of one of the parent's matrices adds to the directions that the student keeps.
    fn importance(&self, param: ParamId) -> Array1<f32> {
        let reach = self.projection.dot(&self.parent.weights[&param]).pow2().sum_axis(Axis(0));
        self.parent.inputs[&param].var_axis(Axis(0), 0.0) * reach
    }

    /// The student's `layer` stands for the parent's from `first` up to `end`.
    fn attention(&mut self, layer: usize, hidden: Matrix, first: usize, end: usize) -> Matrix {
        let targets = self.queries_keys_values(layer, first);
        let qkv = self.fit(Module::Qkv.of(layer), &hidden, &targets);
        let attention = Attention {
            heads: self.arch.heads(layer),
            rotary: None,
            bias: None,
            queries: self.layout.all.clone(),
        };
        let mixed = attention.forward(&[qkv.view()]);
        let missing = self.target(&self.parent.inputs[&Module::Up.of(end - 1)]) - &hidden;
        let added = self.fit(Module::Output.of(layer), &mixed, &missing);
        self.norm(&(hidden + added))
    }

    /// Those of the parent's most important heads. Of a larger head than the student's, the columns that count most.
    fn queries_keys_values(&self, layer: usize, source: usize) -> Matrix {
        let own = self.arch.heads(layer);
        let theirs = self.parent.arch.heads(source);
        let qkv = self.parent.output(Module::Qkv.of(source), &self.parent.states[source]);
        let variances = qkv.var_axis(Axis(0), 0.0);
        let of_values = self.importance(Module::Output.of(source));
        let of_heads: Array1<f32> =
            of_values.exact_chunks(theirs.size).into_iter().map(|head| head.sum()).collect();
        let mut columns: [Vec<usize>; 3] = Default::default();
        for head in largest(&of_heads, own.count) {
            let start = head * theirs.size;
            let of_scores = Array1::from_shape_fn(theirs.size, |at| {
                variances[start + at] * variances[theirs.width() + start + at]
            });
            let matched = largest(&of_scores, own.size);
            let mixed = largest(&of_values.slice(s![start..start + theirs.size]).to_owned(), own.size);
            for (part, kept) in [&matched, &matched, &mixed].into_iter().enumerate() {
                columns[part].extend(kept.iter().map(|at| part * theirs.width() + start + at));
            }
        }
        let mut targets = qkv.select(Axis(1), &columns.concat());
        targets.slice_mut(s![.., ..own.width()]).mapv_inplace(|query| query * theirs.scale() / own.scale());
        targets
    }

    fn mlp(&mut self, layer: usize, hidden: Matrix, first: usize, end: usize) -> Matrix {
        let neurons = largest(&self.importance(Module::Down.of(first)), self.arch.intermediate_size);
        let up = Module::Up.of(first);
        // Of a gated MLP, these are the gates.
        let targets = self.parent.output(up, &self.parent.inputs[&up]).select(Axis(1), &neurons);
        let raised = self.fit(Module::Up.of(layer), &hidden, &targets);
        let active = Activate { function: self.arch.family.activation, gated: false }.activate(raised.view());
        let missing = self.target(&self.parent.states[end]) - &hidden;
        let added = self.fit(Module::Down.of(layer), &active, &missing);
        self.norm(&(hidden + added))
    }
}

/// The places of the `count` largest values. If there are fewer, they come round again.
fn largest(values: &Array1<f32>, count: usize) -> Vec<usize> {
    let mut places: Vec<usize> = (0..values.len()).collect();
    places.sort_by(|a, b| values[*b].total_cmp(&values[*a]));
    places.into_iter().cycle().take(count).collect()
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::model::trained::Model;

    use super::*;
    use crate::model::inference::Inference;
    use crate::student::shape::Shape;

    #[test]
    fn before_any_training_a_student_holds_most_of_what_its_parent_computes() {
        let mut random = StdRng::seed_from_u64(0);
        let texts: Vec<Vec<u32>> =
            (0..200).map(|_| (0..9).map(|_| random.random_range(0..12)).collect()).collect();
        let sequences: Vec<_> =
            texts.iter().map(|ids| Sequence { ids, past: &[], wanted: (0..9).collect() }).collect();
        let layout = Layout::new(&sequences, 0);
        for family in ["bert", "roberta", "mpnet", "modernbert"] {
            let Model { architecture: parent, weights, .. } =
                Model::sample(family, Output::each_token(vec!["O".into()]), true);
            let student =
                Shape::Narrow { width: 16, depth: 1 }.architecture(parent.clone(), 9, true).unwrap();
            let first = first_weights((&parent, weights.clone()), &student, &[0], &texts, 0).unwrap();
            assert!(first.iter().all(|(param, matrix)| matrix.shape() == student.shape(*param)));

            let theirs = Transformer::new(&parent, weights).features(&layout).unwrap();
            let own = Transformer::new(&student, first).features(&layout).unwrap();
            let Affine { weight, bias } = ridge(&own, &theirs);
            let missed = linear(own.view(), weight.view(), Some(bias.view())) - &theirs;
            let share = missed.pow2().sum() / (&theirs - mean(&theirs)).pow2().sum();
            assert!(share < 0.35, "{family}: {share}");
        }
    }
}
