//! Each text's nearest others, and labels spread along those links (Zhou et al. 2003).

use ndarray::{Axis, s};
use rayon::prelude::*;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::product;
use toolkit_runtime::kernels::vector::by_rows;

use super::logistic::shares;

const NEIGHBOURS: usize = 10;
/// The rows whose cosines with all others are in memory at a time.
const TOGETHER: usize = 256;
const ROUNDS: usize = 20;

/// For each of some vectors of length 1, the nearest others with their cosines. The time grows with their square.
pub fn nearest(vectors: &Matrix) -> Vec<Vec<(usize, f32)>> {
    let mut nearest = Vec::new();
    for first in (0..vectors.nrows()).step_by(TOGETHER) {
        let last = vectors.nrows().min(first + TOGETHER);
        let cosines = product(vectors.slice(s![first..last, ..]), vectors.t());
        nearest.par_extend((first..last).into_par_iter().map(|own| {
            let all = cosines.index_axis(Axis(0), own - first).into_iter().copied().enumerate();
            let mut others: Vec<(usize, f32)> = all.filter(|(other, _)| *other != own).collect();
            if others.len() > NEIGHBOURS {
                others.select_nth_unstable_by(NEIGHBOURS, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            }
            others[..others.len().min(NEIGHBOURS)].to_vec()
        }));
    }
    nearest
}

/// Links both ways, whose weights are divided by the roots of their ends' totals.
pub struct Graph(Vec<Vec<(usize, f32)>>);

impl Graph {
    pub fn new(vectors: &Matrix) -> Self {
        let mut links = vec![Vec::new(); vectors.nrows()];
        for (own, others) in nearest(vectors).into_iter().enumerate() {
            for (other, cosine) in others {
                let weight = cosine.max(0.0).powi(3);
                links[own].push((other, weight));
                links[other].push((own, weight));
            }
        }
        let totals: Vec<f32> = links.iter().map(|own| own.iter().map(|(_, weight)| weight).sum()).collect();
        for (own, links) in links.iter_mut().enumerate() {
            for (other, weight) in links {
                *weight /= (totals[own] * totals[*other]).sqrt().max(1e-12);
            }
        }
        Self(links)
    }

    /// Each text's probabilities, once it takes the share `reach` of them from its neighbours and the rest from `seeds`.
    pub fn spread(&self, seeds: &Matrix, reach: f32) -> Matrix {
        let mut current = seeds.clone();
        for _ in 0..ROUNDS {
            current = by_rows(seeds.nrows(), seeds.ncols(), |own, next| {
                let mut next = ndarray::aview_mut1(next);
                next.scaled_add(1.0 - reach, &seeds.row(own));
                for (other, weight) in &self.0[own] {
                    next.scaled_add(reach * weight, &current.row(*other));
                }
            });
        }
        shares(current)
    }
}
