//! The GPU's kernels against the CPU's. `make test-gpu` runs these, on lavapipe where there is no GPU.

#![cfg(feature = "gpu")]

use rand::prelude::*;
use serde_json::{Value, json};
use toolkit_runtime::example::{Example, Target};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::config;
use toolkit_runtime::model::output::{Loss, Output, Reads};
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_train::device::TrainDevice;
use toolkit_train::learner::{Learner, LossScale, Rates, Setup, Slot};
use toolkit_train::model::dropout::masks;
use toolkit_train::objective::Objective;
use toolkit_train::options::{DeviceChoice, Precision};

const TOKENS: usize = 90;
const LENGTHS: [usize; 5] = [4, 19, 9, 33, 12];
const RATE: f64 = 1e-3;

fn gpu() -> TrainDevice {
    TrainDevice::gpu(DeviceChoice::Gpu).unwrap().expect("a Vulkan adapter")
}

fn names() -> Vec<String> {
    ["a", "b", "c", "d", "e"].map(String::from).to_vec()
}

/// No size is a multiple of a tile's. A decoder has grouped keys, and ModernBERT's second layer a window.
fn architecture(family: &str, output: Output, changes: Value) -> Architecture {
    let mut json = json!({
        "model_type": family, "vocab_size": TOKENS, "hidden_size": 40, "intermediate_size": 52,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 20,
        "dim": 40, "hidden_dim": 52, "n_layers": 2, "n_heads": 4, "tie_word_embeddings": family != "qwen2",
        "max_position_embeddings": 64, "rope_theta": 500, "local_attention": 6, "classifier_pooling": "mean",
    });
    json.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
    Architecture { output, ..config::parse(json).unwrap() }
}

fn random(shape: [usize; 2], random: &mut StdRng) -> Matrix {
    let bound = (3.0 / shape[1] as f32).sqrt();
    Matrix::from_shape_simple_fn(shape, || random.random_range(-bound..bound))
}

fn setup(architecture: Architecture) -> Setup {
    let mut stream = StdRng::seed_from_u64(0);
    let mut draw = |param: ParamId| {
        let centre = f32::from(param.module.is_norm() && param.kind == ParamKind::Weight);
        (param, random(architecture.shape(param), &mut stream) + centre)
    };
    let rates =
        |param: ParamId| Rates { share: 1.0, weight_decay: if param.is_vector() { 0.0 } else { 0.1 } };
    let is_trained = |param: &ParamId| param.module != Module::DistanceBias;
    Setup {
        weights: architecture.params().into_iter().map(&mut draw).collect(),
        trained: architecture
            .params()
            .into_iter()
            .filter(is_trained)
            .map(|param| (param, rates(param)))
            .collect(),
        opened: [].into(),
        objective: Objective { smoothing: 0.1, class_weights: [(1, 2.0)].into(), pass_tokens: 9999 },
        masks: (!architecture.causal).then(|| masks(0.1, architecture.hidden_size, 0)),
        clip: 1e9,
        architecture,
    }
}

/// A generator's examples share their first two tokens, and each target has a second class, as a teacher gives.
fn batch(setup: &Setup, lengths: &[usize]) -> Vec<Example> {
    let arch = &setup.architecture;
    let mut random = StdRng::seed_from_u64(1);
    let mut example = |&length: &usize| {
        let own = (2..length).map(|_| random.random_range(0..TOKENS as u32));
        let ids = [1, 2].into_iter().chain(own).collect();
        let positions = match arch.output.reads {
            Reads::Pooled => 0..1,
            Reads::EachToken => 1..length,
            Reads::NextToken => length - 2..length,
        };
        let mut class = || random.random_range(0..arch.classes() as u32);
        let target = |position| Target {
            position: Some(position),
            classes: vec![(class(), 0.7), (class(), 0.3)],
            ..Target::default()
        };
        let mut targets: Vec<Target> = positions.map(target).collect();
        // A record's last word has a second level of tags, and its text a label.
        if arch.output.reads == Reads::EachToken {
            let further = |position, class, among| Target {
                position,
                classes: vec![(class, 2.0)],
                among: Some(among),
                about: None,
            };
            targets.extend([further(Some(length - 1), 0, 0..2), further(None, 2, 1..arch.classes() as u32)]);
        }
        Example { ids, shared: if arch.output.generates() { 2 } else { 0 }, targets }
    };
    lengths.iter().map(&mut example).collect()
}

fn relative_gap(found: &Matrix, expected: &Matrix) -> f32 {
    ((found - expected).pow2().sum() / expected.pow2().sum()).sqrt()
}

fn largest_gap(setup: &Setup, slot: Slot, found: &dyn Learner, expected: &dyn Learner) -> (f32, ParamId) {
    let gap = |param: &ParamId| {
        let gap = relative_gap(&found.read(slot, *param).unwrap(), &expected.read(slot, *param).unwrap());
        assert!(gap.is_finite(), "{param}");
        (gap, *param)
    };
    setup.trained.keys().map(gap).max_by(|(a, _), (b, _)| a.total_cmp(b)).unwrap()
}

fn after_steps(
    device: &TrainDevice,
    setup: &Setup,
    precision: Precision,
    batch: &[Example],
    steps: usize,
) -> Box<dyn Learner> {
    let mut learner = device.learner(setup.clone(), precision);
    for step in 0..steps {
        learner.step(batch, step, RATE).unwrap();
    }
    learner
}

/// After one step, Adam's first moment is a tenth of the gradient.
fn has_the_cpus_gradients(setup: &Setup, batch: &[Example]) {
    let arch = &setup.architecture;
    let mut cpu = after_steps(&TrainDevice::cpu(), setup, Precision::F32, batch, 1);
    let expected = cpu.read_steps().unwrap()[0];
    for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::F16, 1e-2)] {
        let name = format!("{}, {:?}, {precision}", arch.family.model_type, arch.output.reads);
        let mut learner = after_steps(&gpu(), setup, precision, batch, 1);
        let found = learner.read_steps().unwrap()[0];
        assert!(
            (found.loss / expected.loss - 1.0).abs() < tolerance,
            "{name}: {found:?} against {expected:?}"
        );
        let (gap, param) = largest_gap(setup, Slot::FirstMoment, learner.as_ref(), cpu.as_ref());
        println!("{name}: {gap:.1e} in {param}");
        assert!(gap < tolerance, "{name}: {gap} in {param}");
        assert!((found.gradient_norm / expected.gradient_norm - 1.0).abs() < tolerance, "{name}");
    }
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn rule_7_every_family_has_the_cpus_gradients_on_the_gpu() {
    let cases = [
        ("llama", Output::next_token()),
        ("mistral", Output::each_token(names())),
        ("qwen2", Output::next_token()),
        ("qwen3", Output::pooled(names(), Loss::Softmax)),
        ("bert", Output::pooled(names(), Loss::Sigmoid)),
        ("distilbert", Output::pooled(names(), Loss::Softmax)),
        ("roberta", Output::each_token(names())),
        ("modernbert", Output::pooled(names(), Loss::Softmax)),
        ("mpnet", Output::each_token(names())),
    ];
    for (family, output) in cases {
        let setup = setup(architecture(family, output, Value::Null));
        has_the_cpus_gradients(&setup, &batch(&setup, &LENGTHS));
    }
}

/// These sizes take the large tile, and split each kind of product.
#[test]
#[ignore = "needs a Vulkan adapter"]
fn large_and_split_products_have_the_cpus_gradients_on_the_gpu() {
    let sizes = json!({"intermediate_size": 1030, "num_hidden_layers": 1});
    let setup = setup(architecture("bert", Output::each_token(names()), sizes));
    has_the_cpus_gradients(&setup, &batch(&setup, &[43; 25]));
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn adapters_twin_tokens_and_frozen_layers_have_the_cpus_gradients_on_the_gpu() {
    for family in ["llama", "qwen2"] {
        let mut setup = setup(architecture(family, Output::next_token(), Value::Null));
        let arch = setup.architecture.clone();
        let mut stream = StdRng::seed_from_u64(2);
        setup.opened = [7, 3, 7, 20, 21, 22, 23, 24].into();
        setup
            .trained
            .retain(|param, _| param.layer.is_none() && (family == "llama" || !arch.is_table(*param)));
        for param in arch.params().into_iter().filter(|param| !param.is_vector()) {
            let [rows, columns] = arch.shape(param);
            let mut added = Vec::new();
            if arch.is_table(param) {
                setup.weights.insert(param, random([rows - setup.opened.len(), columns], &mut stream));
                added.push((ParamKind::Opening, [1, columns]));
            } else if param.layer == Some(1) {
                added.extend([(ParamKind::LoraDown, [3, columns]), (ParamKind::LoraUp, [rows, 3])]);
            }
            for (kind, shape) in added {
                setup.weights.insert(param.with(kind), random(shape, &mut stream));
                setup.trained.insert(param.with(kind), Rates { share: 1.0, weight_decay: 0.0 });
            }
        }
        has_the_cpus_gradients(&setup, &batch(&setup, &LENGTHS));
    }
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn rule_7_clipped_steps_in_several_passes_end_at_the_cpus_weights_on_the_gpu_and_repeat_exactly() {
    let mut setup = setup(architecture("llama", Output::next_token(), Value::Null));
    setup.clip = 0.5;
    setup.trained.insert(Module::Embedding.param(), Rates { share: 3.0, weight_decay: 0.5 });
    let batch = batch(&setup, &LENGTHS);
    let cpu = after_steps(&TrainDevice::cpu(), &setup, Precision::F32, &batch, 5);
    setup.objective.pass_tokens = 70;
    let [first, second] = [(); 2].map(|()| after_steps(&gpu(), &setup, Precision::F32, &batch, 5));
    for slot in Slot::ALL {
        let (gap, param) = largest_gap(&setup, slot, first.as_ref(), cpu.as_ref());
        assert!(gap < 1e-4, "{slot}: {gap} in {param}");
        assert_eq!(largest_gap(&setup, slot, first.as_ref(), second.as_ref()).0, 0.0);
    }
    assert!((first.loss(&batch).unwrap() - cpu.loss(&batch).unwrap()).abs() < 1e-4);
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn the_gpus_loss_scale_halves_and_skips_a_step_that_overflows_and_doubles_after_200_that_do_not() {
    let setup = setup(architecture("llama", Output::next_token(), Value::Null));
    let batch = batch(&setup, &LENGTHS);
    let table = Module::Embedding.param();
    let mut learner = gpu().learner(setup.clone(), Precision::F16);

    learner.set_loss_scale(LossScale { factor: 2f32.powi(30), steady_steps: 5 });
    learner.step(&batch, 0, RATE).unwrap();
    assert_eq!(learner.loss_scale().unwrap(), Some(LossScale { factor: 2f32.powi(29), steady_steps: 0 }));
    assert_eq!(learner.read(Slot::Weight, table).unwrap(), setup.weights[&table]);

    learner.set_loss_scale(LossScale { factor: 64.0, steady_steps: 199 });
    learner.step(&batch, 0, RATE).unwrap();
    assert_eq!(learner.loss_scale().unwrap(), Some(LossScale { factor: 128.0, steady_steps: 0 }));
    let [skipped, taken] = learner.read_steps().unwrap()[..] else { panic!("two steps were taken") };
    assert_eq!((skipped.loss, skipped.gradient_norm), (taken.loss, 0.0));
    let cpu = after_steps(&TrainDevice::cpu(), &setup, Precision::F32, &batch, 1);
    assert!(largest_gap(&setup, Slot::FirstMoment, learner.as_ref(), cpu.as_ref()).0 < 1e-2);
}

#[test]
#[ignore = "needs a Vulkan adapter"]
fn decoding_with_a_cache_gives_the_cpus_logits_on_the_gpu() {
    let Setup { architecture, weights, .. } = setup(architecture("qwen3", Output::next_token(), Value::Null));
    let decode = |device: TrainDevice| {
        let mut engine = device.load(&architecture, weights.clone()).engine();
        let mut logits = Vec::new();
        for start in [&[1, 2, 3][..], &[]] {
            engine.begin(start).unwrap();
            for feeds in [[vec![9, 2, 6], vec![5]], [vec![], vec![8, 9]], [vec![4], vec![7]]] {
                logits.extend(engine.forward(&feeds).unwrap().concat());
            }
        }
        Matrix::from_shape_vec((10, TOKENS), logits).unwrap()
    };
    assert!(relative_gap(&decode(gpu()), &decode(TrainDevice::cpu())) < 1e-5);
}
