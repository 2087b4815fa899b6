use burn::tensor::Device;

use super::*;
use crate::model::{Model, Part, Role, Weights};
use crate::recipe::TrainSettings;
use crate::task::{Spec, Target};
use crate::train::{Settings, adapters};

fn models() -> Vec<Model> {
    let names = || ["a", "b", "c", "d"].map(String::from).to_vec();
    vec![
        Model::sample("llama", Output::Tokens, true),
        Model::sample("qwen2", Output::Tokens, false),
        Model::sample("qwen3", Output::Label { labels: names(), several: false }, true),
        Model::sample("bert", Output::Label { labels: names(), several: true }, true),
        Model::sample("roberta", Output::Tags(names()), true),
        Model::sample("modernbert", Output::Label { labels: names(), several: false }, true),
    ]
}

fn batch(output: &Output, shared: usize) -> Vec<Example> {
    let example = |ids: &[u32]| {
        let places = if matches!(output, Output::Label { .. }) { 0..1 } else { 2..ids.len() };
        let target = |place: usize| Target {
            place,
            classes: vec![((place + ids.len()) as u32 % 4, 1.0)],
            about: None,
        };
        Example {
            ids: ids.to_vec(),
            shared: if *output == Output::Tokens { shared } else { 0 },
            targets: places.map(target).collect(),
        }
    };
    vec![example(&[1, 2, 3]), example(&[1, 2, 6, 7, 8, 9, 3]), example(&[9, 8, 7, 6, 3, 5])]
}

fn run(model: &Transformer, batch: &[Example], pass_tokens: usize) -> (f32, Weights) {
    let objective = Objective {
        trained: model.tensors.keys().copied().collect(),
        smoothing: 0.1,
        class_weights: [(1, 2.0)].into(),
        dropout: Some(Dropout::new(0.1, model.architecture.hidden_size, 0, &model.device))
            .filter(|_| !model.architecture.causal),
        pass_tokens,
    };
    let (loss, gradients) = objective.gradients(model, batch, 0).unwrap();
    let gradients = gradients.into_iter().map(|(slot, gradient)| (slot, ops::download(gradient).unwrap()));
    (ops::download(loss).unwrap().sum(), gradients.collect())
}

#[test]
fn rule_7_the_loss_is_a_mean_over_the_whole_step_however_it_is_split_or_shared() {
    for Model { architecture, weights, .. } in models() {
        let (model, output) =
            (Transformer::new(&architecture, weights, &Device::flex()), &architecture.output);
        let ((whole, together), (split, apart)) =
            (run(&model, &batch(output, 2), 999), run(&model, &batch(output, 0), 1));
        assert!((whole - split).abs() < 1e-5, "{whole} against {split}");
        for (slot, gradient) in together {
            assert!((gradient - &apart[&slot]).iter().all(|gap| gap.abs() < 1e-4), "{slot}");
        }
    }
}

#[test]
fn rule_7_every_tensors_gradient_matches_finite_differences() {
    for Model { architecture, weights, .. } in models() {
        let run = |weights| {
            run(
                &Transformer::new(&architecture, weights, &Device::flex()),
                &batch(&architecture.output, 2),
                999,
            )
        };
        let found = run(weights.clone()).1;
        assert_eq!(found.len(), architecture.slots().len());
        for (slot, gradient) in found {
            let norm = gradient.pow2().sum().sqrt();
            let loss_at = |distance: f32| {
                let mut moved = weights.clone();
                moved.get_mut(&slot).unwrap().scaled_add(distance / norm, &gradient);
                run(moved).0
            };
            let slope = (loss_at(0.01) - loss_at(-0.01)) / 0.02;
            assert!(
                norm > 0.0 && (slope - norm).abs() < 0.02 * norm + 1e-4,
                "{slot}: {slope} against {norm}"
            );
        }
    }
}

#[test]
fn merged_adapters_compute_what_they_did_while_attached() {
    let Model { architecture, mut weights, .. } = Model::sample("llama", Output::Tokens, false);
    let given = TrainSettings { lora: Some(2), freeze: 1, ..TrainSettings::default() };
    let (opened, mut batch) = ([7, 3], batch(&Output::Tokens, 2));
    adapters::attach(
        &architecture,
        &mut weights,
        opened.len(),
        &Settings::new(&given, &architecture, &Spec::sample(), 1),
    );
    assert!(!weights.contains_key(&Part::Up.of(0).with(Role::LoraUp)));
    let added = weights.iter_mut().filter(|(slot, _)| matches!(slot.role, Role::LoraUp | Role::Opening));
    assert_eq!(
        added.map(|(_, matrix)| matrix.iter_mut().zip(0..).for_each(|(x, n)| *x = (n as f32).sin())).count(),
        4 + 2
    );
    batch[1].ids[4] = architecture.vocab_size as u32 - 1;

    let attached = Transformer {
        opened: opened.into(),
        ..Transformer::new(&architecture, weights.clone(), &Device::flex())
    };
    adapters::merge(&mut weights, &opened).unwrap();
    assert_eq!(weights.len(), architecture.slots().len());
    let (before, after) = (
        run(&attached, &batch, 999).0,
        run(&Transformer::new(&architecture, weights, &Device::flex()), &batch, 999).0,
    );
    assert!((before - after).abs() < 1e-4, "{before} against {after}");
}
