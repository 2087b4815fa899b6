//! Rows that are weighted sums of other rows: a sparse matrix times a dense one. That covers a table's look-up, a
//! choice of rows and a mean, and with the transposed matrix their gradients, which need no atomic sums.

use cubecl::prelude::*;

use crate::gpu::buffer::{Buffer, Queue, threads};
use crate::gpu::kernels::{Destination, store};

/// One source row's part in one output row.
#[derive(Clone, Copy)]
pub struct Term {
    pub output: usize,
    pub source: usize,
    pub weight: f32,
}

impl Term {
    pub fn copy(output: usize, source: usize) -> Self {
        Self { output, source, weight: 1.0 }
    }

    pub fn transposed(self) -> Self {
        Self { output: self.source, source: self.output, ..self }
    }
}

/// The table that [`mix`] reads: where each output row's terms start, where the last ends, and then each term's
/// source and weight.
pub fn table(outputs: usize, terms: impl Iterator<Item = Term> + Clone) -> Vec<u32> {
    let mut words = vec![0; outputs + 1];
    words[0] = outputs as u32 + 1;
    for term in terms.clone() {
        words[term.output + 1] += 2;
    }
    for output in 0..outputs {
        words[output + 1] += words[output];
    }
    let mut next = words.clone();
    words.resize(words[outputs] as usize, 0);
    for term in terms {
        let at = next[term.output] as usize;
        words[at] = term.source as u32;
        words[at + 1] = term.weight.to_bits();
        next[term.output] += 2;
    }
    words
}

pub fn mix(queue: &Queue, source: &Buffer, table: &Buffer, to: &Destination) {
    let output = &to.buffer;
    let (count, dim) = threads(output.len());
    mix_kernel::launch(
        &queue.client,
        count,
        dim,
        source.arg(),
        table.arg(),
        output.arg(),
        output.rows,
        output.columns,
        to.accumulate.into(),
    );
}

#[cube(launch)]
fn mix_kernel(source: &[f32], table: &[u32], output: &mut [f32], rows: usize, width: usize, accumulate: u32) {
    let row = ABSOLUTE_POS / width;
    let column = ABSOLUTE_POS % width;
    if row < rows {
        let start = table[row] as usize;
        let terms = (table[row + 1] as usize - start) / 2;
        let mut sum = 0.0f32;
        for term in 0..terms {
            let at = start + 2 * term;
            sum += source[table[at] as usize * width + column] * f32::reinterpret(table[at + 1]);
        }
        // Most rows of a token table get no gradient.
        if terms > 0 || accumulate == 0 {
            store(output, ABSOLUTE_POS, sum, accumulate);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lists_each_rows_terms_in_their_order() {
        let terms = [Term::copy(2, 7), Term { output: 0, source: 5, weight: 0.5 }, Term::copy(2, 6)];
        let one = 1f32.to_bits();
        assert_eq!(table(3, terms.into_iter()), [4, 6, 6, 10, 5, 0.5f32.to_bits(), 7, one, 6, one]);
    }
}
