//! Each fused operation against its plain composition, and against finite differences.

use rand::prelude::*;
use toolkit_runtime::kernels::activation::{Activate, Activation};
use toolkit_runtime::kernels::attention::{Heads, Rotary};
use toolkit_runtime::kernels::norm::{Norm, NormKind};

use super::attention::Attention;
use super::cross_entropy::CrossEntropy;
use super::linear::Linear;
use super::plain::Plain;
use super::*;
use crate::model::layout::{Layout, Sequence};

fn random(shape: [usize; 2], seed: u64) -> Matrix {
    let mut random = StdRng::seed_from_u64(seed);
    Matrix::from_shape_simple_fn(shape, || random.random_range(-2.0..2.0))
}

#[track_caller]
fn close(found: &Matrix, expected: &Matrix) {
    let largest = expected.iter().fold(1.0, |most: f32, value| most.max(value.abs()));
    assert!((found - expected).iter().all(|gap| gap.abs() < 2e-5 * largest), "{found}\nagainst\n{expected}");
}

fn check<O: Operation + Plain, const N: usize>(operation: impl Fn() -> O, shapes: [[usize; 2]; N]) {
    let device = Device::flex();
    let mut seeds = 0..;
    let inputs = shapes.map(|shape| random(shape, seeds.next().unwrap()));
    let run = |inputs: &[Matrix; N], fused: bool| {
        let inputs = inputs.clone().map(|input| upload(input, &device).autodiff().require_grad());
        let output = if fused { operation().apply(inputs.clone()) } else { operation().plain(&inputs) };
        let probe = random(output.dims(), 99);
        let found = (output.clone() * upload(probe.clone(), &device).autodiff()).sum().backward();
        let output = download(output.inner()).unwrap();
        let total = output.iter().zip(&probe).map(|(a, b)| f64::from(a * b)).sum::<f64>();
        (output, inputs.map(|input| download(input.grad(&found).unwrap()).unwrap()), total)
    };
    let (output, gradients, _) = run(&inputs, true);
    let (plain_output, plain_gradients, _) = run(&inputs, false);
    close(&output, &plain_output);
    for (number, gradient) in gradients.iter().enumerate() {
        close(gradient, &plain_gradients[number]);
        let norm = gradient.iter().map(|value| value * value).sum::<f32>().sqrt();
        let total_at = |distance: f32| {
            let mut moved = inputs.clone();
            moved[number].scaled_add(distance / norm, gradient);
            run(&moved, true).2
        };
        let slope = (total_at(0.01) - total_at(-0.01)) / 0.02;
        assert!((slope / f64::from(norm) - 1.0).abs() < 0.01, "input {number}: {slope} against {norm}");
    }
}

#[test]
fn linear() {
    check(|| Linear, [[5, 19], [7, 19]]);
    check(|| Linear, [[150, 130], [170, 130], [1, 170]]);
}

#[test]
fn norms() {
    check(|| Norm { kind: NormKind::Rms, epsilon: 1e-5 }, [[70, 37], [1, 37]]);
    check(|| Norm { kind: NormKind::Layer, epsilon: 1e-12 }, [[70, 37], [1, 37], [1, 37]]);
}

#[test]
fn activations() {
    for function in [Activation::Gelu, Activation::Silu, Activation::Tanh, Activation::Relu] {
        for gated in [false, true] {
            check(|| Activate { function, gated }, [[9, 38]]);
        }
    }
}

#[test]
fn cross_entropy() {
    for smoothing in [0.0, 0.1] {
        let targets = || vec![vec![(3, 1.0)], vec![(0, 0.5), (20, 0.2), (7, 2.0)], vec![(1, 1.0)]];
        check(|| CrossEntropy { targets: targets(), among: vec![2..9, 0..21, 0..2], smoothing }, [[3, 21]]);
    }
}

#[test]
fn attention_with_a_shared_start_a_window_and_only_some_queries() {
    let sequence = |ids, past, wanted: &[usize]| Sequence { ids, past, wanted: wanted.to_vec() };
    let sequences =
        [sequence(&[0; 2], &[], &[]), sequence(&[0; 5], &[0, 1], &[1, 4]), sequence(&[0; 3], &[0, 1], &[2])];
    for (causal, window, rotary) in [(true, None, true), (false, Some(2), true), (false, None, false)] {
        let layout = Layout::new(&sequences, 0);
        for queries in [&layout.all, &layout.wanted] {
            let rotary = || rotary.then(|| Arc::new(Rotary::new(&[1.0, 0.3, 0.01], 0..layout.longest)));
            let heads = Heads { count: 4, key_count: 2, size: 6, causal, window };
            check(|| Attention { heads, rotary: rotary(), bias: None, queries: queries.clone() }, [[10, 48]]);
        }
    }
}
