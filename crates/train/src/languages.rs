//! Which of a multilingual base's tokens belong to a language. Its token table tells: the rows of one language lie
//! to one side of the others, and a few hundred known tokens show which side.

use std::collections::BTreeSet;

use anyhow::Result;
use ndarray::{Array1, ArrayView1, Axis};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::linear::product;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_runtime::text::vocab::Vocab;

/// The rows that stand for all languages are spread over this many of the commonest tokens.
const COMMON: usize = 100_000;
const SAMPLE: usize = 12_500;
/// Added to the covariance's diagonal, as a share of its mean.
const SHRINKAGE: f32 = 0.1;
/// What one standard deviation towards the language adds to a token's log-probability.
const WEIGHT: f32 = 2.0;

/// ISO 639-1 codes.
pub fn known() -> &'static [&'static str] {
    stop_words::available_languages()
}

/// The tokens of a language's stop words.
pub fn seeds(language: &str, tokenizer: &Tokenizer) -> Result<BTreeSet<u32>> {
    let mut ids = BTreeSet::new();
    for word in stop_words::lookup(language).unwrap_or_default() {
        ids.extend(tokenizer.encode(&format!(" {word}"))?);
    }
    Ok(ids)
}

/// The vocabulary's tokens, with the likeliest first in a text that is in any of some languages. Each language is given
/// by some of its tokens. `table` has a row for each token.
pub fn rank(vocab: &Vocab, mut table: Matrix, languages: &[BTreeSet<u32>]) -> Vec<String> {
    for mut row in table.rows_mut() {
        row /= row.dot(&row).sqrt().max(1e-12);
    }
    let mut ids = vocab.ids_by_frequency();
    let common = &ids[..ids.len().min(COMMON)];
    let sample: Vec<usize> = common.iter().copied().step_by(common.len().div_ceil(SAMPLE).max(1)).collect();
    let sample = table.select(Axis(0), &sample);
    let mean = sample.sum_axis(Axis(0)) / sample.nrows() as f32;
    let centred = sample - &mean;
    let covariance = product(centred.t(), centred.view()) / centred.nrows() as f32;

    let mut likelihoods = vec![0.0; table.nrows()];
    for seeds in languages.iter().filter(|seeds| !seeds.is_empty()) {
        let seeds: Vec<usize> = seeds.iter().map(|id| *id as usize).collect();
        let offset = table.select(Axis(0), &seeds).sum_axis(Axis(0)) / seeds.len() as f32 - &mean;
        // Fisher's linear discriminant.
        let mut direction = solve(&covariance, offset.view());
        direction /= direction.dot(&covariance.dot(&direction)).sqrt().max(1e-12);
        let deviations = table.dot(&direction) - mean.dot(&direction);
        // Zipf's law gives each token's frequency in all languages together.
        let odds =
            |(rank, id): (usize, &usize)| f64::from(WEIGHT * deviations[*id]).exp() / (rank + 100) as f64;
        let mut own: Vec<f64> = ids.iter().enumerate().map(odds).collect();
        // Every language gets as many tokens, however far it stands out.
        let mut order: Vec<usize> = (0..ids.len()).collect();
        order.sort_by(|a, b| own[*b].total_cmp(&own[*a]));
        for (rank, at) in order.into_iter().enumerate() {
            own[at] = ((rank + 1) as f64).recip();
        }
        for (id, likelihood) in ids.iter().zip(own) {
            likelihoods[*id] = likelihood.max(likelihoods[*id]);
        }
    }
    ids.sort_by(|a, b| likelihoods[*b].total_cmp(&likelihoods[*a]));
    ids.into_iter().map(|id| vocab.tokens[id].text.clone()).collect()
}

/// The `x` for which the shrunken covariance times `x` is `target`, by conjugate gradients.
fn solve(covariance: &Matrix, target: ArrayView1<f32>) -> Array1<f32> {
    let ridge = SHRINKAGE * covariance.diag().sum() / target.len() as f32;
    let mut solution = Array1::zeros(target.len());
    let mut residual = target.to_owned();
    let mut direction = residual.clone();
    for _ in 0..target.len() {
        let error = residual.dot(&residual);
        if error <= 1e-8 * target.dot(&target) {
            break;
        }
        let image = covariance.dot(&direction) + ridge * &direction;
        let step = error / direction.dot(&image);
        solution.scaled_add(step, &direction);
        residual.scaled_add(-step, &image);
        direction = &residual + residual.dot(&residual) / error * &direction;
    }
    solution
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use toolkit_runtime::text::vocab::{Scheme, Token};

    use super::*;

    #[test]
    fn rare_tokens_of_the_seeds_languages_come_before_common_ones_of_others() {
        // Token `id` is in language `id % 10`.
        let token = |id: usize| Token { text: format!("t{id}"), score: -(id as f64), ..Token::default() };
        let tokens = (0..2000).map(token).collect();
        let vocab = Vocab { scheme: Scheme::Unigram, tokens, merges: Vec::new(), ..Vocab::sample() };
        let mut random = StdRng::seed_from_u64(0);
        let table = Matrix::from_shape_fn((2000, 32), |(id, column)| {
            f32::from(column == id % 10) + random.random_range(-0.3..0.3)
        });
        let seeds = |language: u32| (0..20).map(|number| 10 * number + language).collect();
        let ranked = rank(&vocab, table, &[seeds(3), seeds(7)]);
        let count = |ending: char| ranked[..400].iter().filter(|text| text.ends_with(ending)).count();
        assert!(count('3') >= 180 && count('7') >= 180, "{} and {}", count('3'), count('7'));
    }
}
