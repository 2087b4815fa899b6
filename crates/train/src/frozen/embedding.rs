//! Texts as vectors: what a label head reads of them.

use anyhow::Result;
use ndarray::{Array1, Axis};
use rayon::prelude::*;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::head::interface::{HeadOptions, Reading};
use toolkit_runtime::head::{Head, HeadKind};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::row::{Answer, Line, Row};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_store::log;

use crate::base::Base;
use crate::device::TrainDevice;
use crate::learner::keep_freed_memory;
use crate::model::inference::Inference;
use crate::model::layout::{Layout, Sequence};

const PASS_TOKENS: usize = 2048;
/// Of a text, for a task that has no model yet.
const MAX_LENGTH: usize = 256;

/// A row for each text. Of a text in several windows, the first is read.
pub fn features(task: &Task, arch: &Architecture, model: &dyn Inference, texts: &[&str]) -> Result<Matrix> {
    keep_freed_memory();
    let bar = log::bar("embedding", texts.len());
    let first_window = |text: &&str| {
        let row = Row::new(Line::Number(0), (*text).into(), Answer::Labels(Vec::new()));
        Ok(task.examples(&row, 0)?.swap_remove(0).ids)
    };
    let ids: Vec<Vec<u32>> = texts.par_iter().map(first_window).collect::<Result<_>>()?;
    let mut features = Matrix::zeros((0, arch.hidden_size));
    let mut sequences = Vec::new();
    let mut tokens = 0;
    for (number, own) in ids.iter().enumerate() {
        sequences.push(Sequence { ids: own, past: &[], wanted: arch.pooled_positions(own.len()) });
        tokens += own.len();
        if tokens >= PASS_TOKENS || number + 1 == ids.len() {
            features.append(Axis(0), model.features(&Layout::new(&sequences, 0))?.view())?;
            bar.inc(sequences.len() as u64);
            sequences.clear();
            tokens = 0;
        }
    }
    Ok(features)
}

/// The mean of a pretrained encoder's states for each text, as [`Embeddings::vectors`].
pub fn of_base(mut base: Base, texts: &[&str], device: &TrainDevice) -> Result<Matrix> {
    let options = HeadOptions {
        schema: Schema::Label { labels: vec![String::new()] },
        rows: &[],
        formats: &[],
        reading: &Reading { max_length: Some(MAX_LENGTH), ..Reading::default() },
        trains: false,
    };
    let mut head = Head::new(HeadKind::one_pass(Kind::Classify), options);
    base.vocab.stop_composing();
    let tokenizer = Tokenizer::new(&base.vocab)?;
    head.fit_lengths(&tokenizer, &[], base.architecture.positions)?;
    let layers: Vec<usize> = (0..base.architecture.layers.len()).collect();
    let arch = Architecture { pooling: Pooling::Mean, ..base.cut(&layers, &head.output()) };
    let model = device.load(&arch, base.weights(&arch, &layers, arch.params())?);
    let features = features(&Task::new(head, tokenizer)?, &arch, model.as_ref(), texts)?;
    Ok(Embeddings::new(features).vectors)
}

/// Features without the direction that they all share, which in some bases is most of their length.
pub struct Embeddings {
    /// Each of length 1.
    pub vectors: Matrix,
    /// The mean length that they had.
    pub length: f32,
}

impl Embeddings {
    pub fn new(mut features: Matrix) -> Self {
        let mean = unit(features.clone()).sum_axis(Axis(0));
        let shared: Array1<f32> = &mean / mean.dot(&mean).sqrt().max(1e-12);
        let mut length = 0.0;
        for mut row in features.rows_mut() {
            let along = row.dot(&shared);
            row.scaled_add(-along, &shared);
            length += row.dot(&row).sqrt();
        }
        Self { length: (length / features.nrows() as f32).max(1e-6), vectors: unit(features) }
    }
}

/// With each row at length 1.
pub fn unit(mut matrix: Matrix) -> Matrix {
    for mut row in matrix.rows_mut() {
        row /= row.dot(&row).sqrt().max(1e-12);
    }
    matrix
}
