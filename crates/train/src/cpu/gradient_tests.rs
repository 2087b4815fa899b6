use toolkit_runtime::example::{Example, Target};
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::output::{Loss, Output, Reads};
use toolkit_runtime::model::param::{Module, ParamKind};
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::schema::Schema;

use crate::adapters;
use crate::cpu::learner::CpuLearner;
use crate::cpu::ops::download;
use crate::learner::{Rates, Setup};
use crate::model::dropout::masks;
use crate::objective::Objective;
use crate::options::TrainSettings;
use crate::settings::Settings;

/// More tokens than any batch here has.
const ONE_PASS: usize = 999;

struct Step {
    loss: f32,
    gradients: Weights,
}

fn names() -> Vec<String> {
    ["a", "b", "c", "d"].map(String::from).to_vec()
}

fn models() -> Vec<Model> {
    vec![
        Model::sample("llama", Output::next_token(), true),
        Model::sample("qwen2", Output::next_token(), false),
        Model::sample("qwen3", Output::pooled(names(), Loss::Softmax), true),
        Model::sample("bert", Output::pooled(names(), Loss::Sigmoid), true),
        Model::sample("roberta", Output::each_token(names()), true),
        Model::sample("modernbert", Output::pooled(names(), Loss::Softmax), true),
    ]
}

fn on_cpu(arch: &Architecture, weights: Weights) -> Setup {
    Setup {
        architecture: arch.clone(),
        trained: weights.keys().map(|param| (*param, Rates { share: 1.0, weight_decay: 0.0 })).collect(),
        weights,
        opened: [].into(),
        objective: Objective { smoothing: 0.1, class_weights: [(1, 2.0)].into(), pass_tokens: ONE_PASS },
        masks: (!arch.causal).then(|| masks(0.1, arch.hidden_size, 0)),
        clip: 1.0,
    }
}

fn batch(output: &Output, shared: usize) -> Vec<Example> {
    let example = |ids: &[u32]| {
        let positions = if output.reads == Reads::Pooled { 0..1 } else { 2..ids.len() };
        let target = |position: usize| Target {
            position: Some(position),
            classes: vec![((position + ids.len()) as u32 % 4, 1.0)],
            ..Target::default()
        };
        let mut targets: Vec<Target> = positions.map(target).collect();
        // A record's last word has a second level of tags, and its text a label.
        if output.reads == Reads::EachToken {
            let further = |position, class, among| Target {
                position,
                classes: vec![(class, 2.0)],
                among: Some(among),
                about: None,
            };
            targets.extend([further(Some(ids.len() - 1), 0, 0..2), further(None, 2, 1..4)]);
        }
        Example { ids: ids.to_vec(), shared: if output.generates() { shared } else { 0 }, targets }
    };
    vec![example(&[1, 2, 3]), example(&[1, 2, 6, 7, 8, 9, 3]), example(&[9, 8, 7, 6, 3, 5])]
}

fn step(setup: &Setup, batch: &[Example], pass_tokens: usize) -> Step {
    let mut setup = setup.clone();
    setup.objective.pass_tokens = pass_tokens;
    let (loss, gradients) = CpuLearner::new(setup).gradients(batch, 0).unwrap();
    let gradients = gradients.into_iter().map(|(param, gradient)| (param, download(gradient).unwrap()));
    Step { loss, gradients: gradients.collect() }
}

#[test]
fn rule_7_the_loss_is_a_mean_over_the_whole_step_however_it_is_split_or_shared() {
    for Model { architecture, weights, .. } in models() {
        let model = on_cpu(&architecture, weights);
        let whole = step(&model, &batch(&architecture.output, 2), ONE_PASS);
        let split = step(&model, &batch(&architecture.output, 0), 1);
        assert!((whole.loss - split.loss).abs() < 1e-5, "{} against {}", whole.loss, split.loss);
        for (param, gradient) in whole.gradients {
            let gaps = gradient - &split.gradients[&param];
            assert!(gaps.iter().all(|gap| gap.abs() < 1e-4), "{param}");
        }
    }
}

#[test]
fn rule_7_every_tensors_gradient_matches_finite_differences() {
    for Model { architecture, weights, .. } in models() {
        let batch = batch(&architecture.output, 2);
        let step_with = |weights: Weights| step(&on_cpu(&architecture, weights), &batch, ONE_PASS);
        let gradients = step_with(weights.clone()).gradients;
        assert_eq!(gradients.len(), architecture.params().len());
        for (param, gradient) in gradients {
            let norm = gradient.pow2().sum().sqrt();
            assert!(norm > 0.0, "{param} has no gradient");
            let loss_at = |distance: f32| {
                let mut moved = weights.clone();
                moved.get_mut(&param).unwrap().scaled_add(distance / norm, &gradient);
                step_with(moved).loss
            };
            let slope = (loss_at(0.01) - loss_at(-0.01)) / 0.02;
            assert!((slope - norm).abs() < 0.02 * norm + 1e-4, "{param}: {slope} against {norm}");
        }
    }
}

#[test]
fn merged_adapters_compute_what_they_did_while_attached() {
    let Model { architecture, mut weights, .. } = Model::sample("llama", Output::next_token(), false);
    let given = TrainSettings { lora: Some(2), freeze: 1, ..TrainSettings::default() };
    let settings = Settings::new(&given, &architecture, &Schema::Label { labels: names() }, 1, 1);
    let opened = [7, 3];
    adapters::attach(&architecture, &mut weights, opened.len(), settings.adapters());
    assert!(!weights.contains_key(&Module::Up.of(0).with(ParamKind::LoraUp)));

    // These start at zero, where a wrong merge would not show.
    let mut filled = 0;
    for (param, matrix) in &mut weights {
        if matches!(param.kind, ParamKind::LoraUp | ParamKind::Opening) {
            for (number, value) in matrix.iter_mut().enumerate() {
                *value = (number as f32).sin();
            }
            filled += 1;
        }
    }
    assert_eq!(filled, 4 + 2);
    let mut batch = batch(&architecture.output, 2);
    batch[1].ids[4] = architecture.vocab_size as u32 - 1;

    let attached = Setup { opened: opened.into(), ..on_cpu(&architecture, weights.clone()) };
    adapters::merge(&mut weights, &opened).unwrap();
    assert_eq!(weights.len(), architecture.params().len());
    let before = step(&attached, &batch, ONE_PASS).loss;
    let after = step(&on_cpu(&architecture, weights), &batch, ONE_PASS).loss;
    assert!((before - after).abs() < 1e-4, "{before} against {after}");
}
