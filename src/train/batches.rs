//! An epoch's batches. They follow from the seed and the epoch alone, so a resumed run sees the same ones.

use anyhow::Result;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use super::swap::Swapper;
use crate::data::Row;
use crate::recipe::TrainSettings;
use crate::task::{Example, Task};

/// Rows are sorted by length within pools of this many batches. Sorting them all would fill a batch with
/// one kind of row, since length tells of the answer.
const POOL: usize = 8;

/// Each row stands once, and takes the prompt formats in turn from one epoch to the next.
pub fn of_epoch(
    task: &Task,
    rows: &[Row],
    settings: &TrainSettings,
    epoch: usize,
) -> Result<Vec<Vec<Example>>> {
    let stream = |number: u64| {
        let mut random = ChaCha8Rng::seed_from_u64(settings.seed);
        random.set_stream(number);
        random
    };
    let (mut turns, mut random) = (stream(0), stream(epoch as u64 + 1));
    let (prompts, swapper) = (&task.spec.prompts, Swapper::new(task, rows));
    let mut examples = Vec::with_capacity(rows.len());
    for row in rows {
        let prompt = &prompts[(turns.random_range(0..prompts.len()) + epoch) % prompts.len()];
        let varied = swapper
            .vary(row, settings.swap_values, &mut random)
            .and_then(|row| task.example(&row, prompt).ok());
        examples.push(varied.map_or_else(|| task.example(row, prompt), Ok)?);
    }
    examples.shuffle(&mut random);
    for pool in examples.chunks_mut(POOL * settings.batch_size) {
        pool.sort_by_key(|example| example.ids.len());
    }
    let mut examples = examples.into_iter();
    let count = rows.len().div_ceil(settings.batch_size);
    let mut batches: Vec<Vec<Example>> =
        (0..count).map(|_| examples.by_ref().take(settings.batch_size).collect()).collect();
    batches.shuffle(&mut random);
    Ok(batches)
}
