//! MPNet's relative position bias: what a head adds to a score for how far the key is from the query.

use crate::kernels::{Matrix, View};

/// Rows of the table: half for keys up to the query, and half for those after it.
pub const BUCKETS: usize = 32;
/// The least distance of each bucket but the first. Past 8 they grow with the logarithm, as Transformers' do.
pub const BUCKET_STARTS: [usize; BUCKETS / 2 - 1] = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];
/// From this distance on, the bias stays the same.
pub const REACH: usize = BUCKET_STARTS[BUCKETS / 2 - 2];

/// As [heads, gaps], from a key [`REACH`] before the query to one that far after it.
#[derive(Debug)]
pub struct DistanceBias(pub Matrix);

impl DistanceBias {
    /// `table` is [buckets, heads].
    pub fn new(table: View) -> Self {
        Self(Matrix::from_shape_fn((table.ncols(), 2 * REACH + 1), |(head, gap)| {
            let bucket = BUCKET_STARTS.partition_point(|start| *start <= gap.abs_diff(REACH));
            let half = if gap > REACH { BUCKETS / 2 } else { 0 };
            table[(half + bucket, head)]
        }))
    }

    /// Adds `factor` times the bias to one query's scores, which start at the position `first_key`.
    #[inline(always)]
    pub fn add(&self, scores: &mut [f32], head: usize, query: usize, first_key: usize, factor: f32) {
        for (key, score) in (first_key..).zip(scores) {
            let gap = (REACH + key).saturating_sub(query).min(2 * REACH);
            *score += factor * self.0[(head, gap)];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distance_takes_the_bucket_that_transformers_gives_it() {
        let table = Matrix::from_shape_fn((BUCKETS, 1), |(bucket, _)| bucket as f32);
        let mut scores = [0.0; 401];
        DistanceBias::new(table.view()).add(&mut scores, 0, 200, 0, 1.0);
        let keys = [0, 109, 110, 136, 137, 188, 189, 199, 200, 201, 215, 216, 290, 291, 400];
        let buckets = [15, 15, 14, 14, 13, 9, 8, 1, 0, 17, 25, 26, 30, 31, 31];
        assert_eq!(keys.map(|key| scores[key] as usize), buckets);
    }
}
