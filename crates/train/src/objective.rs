//! What one step minimizes: its batch cut into passes, each with its sequences and targets.

use std::collections::BTreeMap;
use std::ops::Range;

use toolkit_runtime::example::Example;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::{Loss, Reads};

use crate::model::dropout::Dropout;
use crate::model::layout::{Layout, Readout, Sequence};

#[derive(Clone)]
pub struct Objective {
    pub smoothing: f32,
    /// With several labels, what a label that is there counts for, against one that is not.
    pub class_weights: BTreeMap<u32, f32>,
    /// A batch of more tokens runs in several passes, which bounds memory and leaves the result as it is.
    pub pass_tokens: usize,
}

/// The examples of one pass.
pub struct MicroBatch {
    pub layout: Layout,
    pub dropout: Option<Dropout>,
    pub targets: Targets,
}

/// With one row for each row of the logits.
pub enum Targets {
    /// Each row's classes and their weights, of which the share `smoothing` is spread over all that it is chosen `among`.
    Softmax { classes: Vec<Vec<(u32, f32)>>, among: Vec<Range<u32>>, smoothing: f32 },
    /// The weights of the logarithms of each class's probability, and of its complement.
    Sigmoid { present: Matrix, absent: Matrix },
}

/// The positions of an example whose outputs are scored, once its shared ids are taken off.
fn scored_positions(arch: &Architecture, example: &Example) -> Vec<usize> {
    if arch.output.reads == Reads::Pooled {
        return arch.pooled_positions(example.ids.len());
    }
    let positions = example.targets.iter().filter_map(|target| target.position);
    let mut positions: Vec<usize> = positions.map(|position| position - example.shared).collect();
    positions.dedup();
    positions
}

/// What each target is read from. Empty unless a token has several, or a text of tokens has one as a whole.
fn readout(arch: &Architecture, examples: &[Example]) -> Vec<Readout> {
    let mut readout = Vec::new();
    let mut tokens = 0;
    for (sequence, example) in examples.iter().enumerate() {
        for together in example.targets.chunk_by(|a, b| a.position == b.position) {
            let is_token = together[0].position.is_some();
            let source = if is_token { Readout::Token(tokens) } else { Readout::Mean(sequence) };
            readout.extend(together.iter().map(|_| source));
            tokens += usize::from(is_token);
        }
    }
    if arch.output.reads == Reads::Pooled || readout.len() == tokens { Vec::new() } else { readout }
}

/// A pass that gives a row for each of the examples' targets. Each prompt's fixed start is computed once, as a sequence
/// that the others look back on.
pub fn layout(arch: &Architecture, examples: &[Example]) -> Layout {
    let starts = shared_starts(examples);
    let mut sequences: Vec<Sequence> =
        starts.keys().map(|ids| Sequence { ids, past: &[], wanted: Vec::new() }).collect();
    for example in examples {
        let (start, ids) = example.ids.split_at(example.shared);
        sequences.push(Sequence { ids, past: &starts[start], wanted: scored_positions(arch, example) });
    }
    Layout { readout: readout(arch, examples), ..Layout::new(&sequences, 0) }
}

/// What the summed loss is divided by.
pub fn total_weight(arch: &Architecture, batch: &[Example]) -> f32 {
    match arch.output.loss {
        Loss::Softmax => {
            let targets = batch.iter().flat_map(|example| &example.targets);
            targets.flat_map(|target| &target.classes).map(|(_, weight)| weight).sum()
        }
        Loss::Sigmoid => batch.len() as f32,
    }
}

impl Objective {
    /// As few as `pass_tokens` allows, and of about equal size. `step` chooses the dropout masks.
    pub fn micro_batches(
        &self,
        arch: &Architecture,
        batch: &[Example],
        step: Option<usize>,
    ) -> Vec<MicroBatch> {
        let longest = batch.iter().map(|example| example.ids.len()).max().unwrap_or(1);
        let largest = (self.pass_tokens / longest).max(1);
        let count = batch.len().div_ceil(largest);
        let size = batch.len().div_ceil(count);
        let parts = batch.chunks(size).enumerate();
        parts.map(|(number, examples)| self.micro_batch(arch, examples, number * size, step)).collect()
    }

    /// `first` is the number of the first example within the batch.
    fn micro_batch(
        &self,
        arch: &Architecture,
        examples: &[Example],
        first: usize,
        step: Option<usize>,
    ) -> MicroBatch {
        let starts = shared_starts(examples).into_keys().map(|ids| (usize::MAX, ids.len()));
        let own = (first..).zip(examples.iter().map(|example| example.ids.len() - example.shared));
        let dropout = step.map(|step| Dropout::new(step, starts.chain(own)));

        let targets = || examples.iter().flat_map(|example| &example.targets);
        let classes: Vec<Vec<(u32, f32)>> = targets().map(|target| target.classes.clone()).collect();
        let all = 0..arch.classes() as u32;
        let among = targets().map(|target| target.among.as_ref().unwrap_or(&all).clone()).collect();
        let targets = match arch.output.loss {
            Loss::Softmax => Targets::Softmax { classes, among, smoothing: self.smoothing },
            Loss::Sigmoid => self.sigmoid_targets(&classes, arch.classes()),
        };
        MicroBatch { layout: layout(arch, examples), dropout, targets }
    }

    fn sigmoid_targets(&self, targets: &[Vec<(u32, f32)>], width: usize) -> Targets {
        let mut present = Matrix::zeros((targets.len(), width));
        let mut absent = present.clone();
        for (row, classes) in targets.iter().enumerate() {
            let mut smoothed = vec![self.smoothing / 2.0; width];
            for (class, probability) in classes {
                smoothed[*class as usize] += probability * (1.0 - self.smoothing);
            }
            for (class, probability) in smoothed.into_iter().enumerate() {
                present[(row, class)] = probability * self.class_weights.get(&(class as u32)).unwrap_or(&1.0);
                absent[(row, class)] = 1.0 - probability;
            }
        }
        Targets::Sigmoid { present, absent }
    }
}

/// The distinct fixed starts of some examples, each with the rows that it takes when they lead a pass in this order.
fn shared_starts(examples: &[Example]) -> BTreeMap<&[u32], Vec<usize>> {
    let mut starts: BTreeMap<&[u32], Vec<usize>> =
        examples.iter().map(|example| (&example.ids[..example.shared], Vec::new())).collect();
    let mut next = 0;
    for (ids, rows) in &mut starts {
        rows.extend(next..next + ids.len());
        next += ids.len();
    }
    starts
}
