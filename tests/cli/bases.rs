//! Forms of checkpoint, and whether each export computes what the trained model does.

use std::path::Path;

use rand::prelude::*;
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::checkpoint::Checkpoint;
use crate::pipeline::{EVERY_EXPORT, with_every_export};
use crate::project::{Project, jsonl, read_json, rows};

#[test]
fn every_dtype_and_sharding_gives_the_same_model() {
    let project = Project::new();
    let trained = |name: &str, dtype: Dtype, shards: usize| {
        Checkpoint { dtype, shards, ..Checkpoint::of("llama") }.write(&project.path(name));
        project.trained(&format!("--set models.tiny.base=../{name} --set models.tiny.train.epochs=1"))
    };
    let from_f32 = trained("f32", Dtype::F32, 1);
    assert_eq!(trained("f16", Dtype::F16, 3), from_f32);
    assert_eq!(trained("bf16", Dtype::BF16, 2), from_f32);
}

fn ask_worker(project: &Project, bundle: &Path, request: Value) -> Value {
    project.feed(&format!("worker {}", bundle.display()), jsonl(&[request])).exits(0).json()
}

/// A generator's logits after the last of `runs` of ids, or another head's for one fixed text.
fn logits(project: &Project, bundle: &Path, head: &str, runs: Value) -> Vec<f64> {
    let logits = if head == "generate" {
        let after_each = ask_worker(project, bundle, json!({"logits": runs}));
        after_each.as_array().unwrap().last().unwrap().clone()
    } else {
        let row = rows(301..302).remove(0);
        let ids = ask_worker(project, bundle, json!({"ids": row["text"]}));
        ask_worker(project, bundle, json!({"scores": ids["ours"]}))
    };
    serde_json::from_value(logits).unwrap()
}

#[test]
fn rule_4_every_export_of_every_family_and_head_gives_the_trained_logits() {
    let decoders = ["llama", "llama3", "mistral", "qwen2", "qwen3"].map(|family| (family, "generate"));
    let labelling =
        ["llama", "qwen3", "bert", "distilbert", "xlm-roberta", "modernbert"].map(|family| (family, "label"));
    let tagging = ["qwen2", "mistral", "bert", "roberta", "modernbert"].map(|family| (family, "spans"));
    for (family, head) in [&decoders[..], &labelling, &tagging].concat() {
        let project = Project::on(family);
        with_every_export(&project);
        project.edit_recipe("classify", if head == "spans" { "extract" } else { "classify" });
        // The gap is a share of the largest logit, which is near zero for a new label head or for arbitrary ids.
        let epochs = if head == "label" { 5 } else { 1 };
        let run = project.ok(&format!(
            "phase validate --set models.tiny.train.epochs={epochs} --set models.tiny.head={head} \
             --set tasks.intent.gates.drop.max=1"
        ));
        let bundle = |export: &str| run.folder(&format!("export tiny.{export}")).join("bundle");
        let trained = logits(&project, &bundle("safetensors"), head, json!([[1, 170, 80, 175, 90, 160, 33]]));
        let largest = trained.iter().fold(0.0, |most: f64, logit| most.max(logit.abs()));
        for (export, tolerance) in EVERY_EXPORT.into_iter().zip([0.1, 1e-4, 0.05, 0.005, 0.02, 0.3, 1e-4]) {
            let stepwise =
                logits(&project, &bundle(export), head, json!([[1, 170, 80, 175], [90], [160, 33]]));
            assert_eq!(stepwise.len(), trained.len(), "{family}, {head}, {export}");
            let gap = trained.iter().zip(&stepwise).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max) / largest;
            assert!(gap < tolerance, "{family}, {head}, {export}: {gap}");
        }
    }
}

#[test]
fn a_trimmed_tokenizer_of_each_scheme_encodes_any_string_as_llama_cpp_does() {
    let pieces = [
        " ", "  ", "\n", "\t", "my", "lamp", "unused", "Oslo", "don't", "1234", "é", "東京", "🙂", "\"", ".",
        "-", "x", "<", "s>",
    ];
    for family in ["llama", "llama3", "mistral", "qwen2", "bert", "roberta", "xlm-roberta"] {
        let project = Project::on(family);
        let run = project.ok("phase export --only *.gguf-q8_0 --set models.tiny.train.epochs=1 \
             --set models.tiny.vocabulary_budget=3");
        let mut random = StdRng::seed_from_u64(0);
        let mut texts: Vec<String> = Vec::new();
        for number in 0..300 {
            let mut text = String::new();
            for _ in 0..number % 12 {
                text.push_str(pieces.choose(&mut random).unwrap());
            }
            texts.push(text);
        }
        texts.retain(|text| !text.contains("<s>"));
        if family == "xlm-roberta" {
            // A real Unigram tokenizer's normalizer turns tabs and line breaks into spaces; this one has none.
            texts.retain(|text| !text.contains(['\n', '\t']));
        }
        let requests: Vec<Value> = texts.iter().map(|text| json!({"ids": text})).collect();
        let bundle = run.folder("export tiny.gguf-q8_0").join("bundle");
        let answers =
            project.feed(&format!("worker {}", bundle.display()), jsonl(&requests)).exits(0).lines();
        for (text, ids) in texts.iter().zip(answers) {
            assert_eq!(ids["ours"], ids["runtime"], "{family}: {text:?}");
        }
    }
}

#[test]
fn rule_1_llama_cpp_must_give_the_same_ids_on_every_row() {
    let project = Project::new();
    let odd = |text: &str| json!({"text": text, "label": "late"});
    let test = [
        odd("<|im_end|> <|im_start|>x"),
        odd("  two\n\nlines\t1234 \u{4}\0 "),
        odd("東京 🙂 don't"),
        odd("cafe\u{301}"),
        odd(""),
    ];
    project.write("test.jsonl", jsonl(&test));
    project.ok("phase validate --only *.gguf-q8_0");
    // llama.cpp does not normalize, so a tokenizer that composes accents disagrees with it on the fourth row.
    project.edit(
        "base/tokenizer.json",
        "\"pre_tokenizer\"",
        r#""normalizer": {"type": "NFC"}, "pre_tokenizer""#,
    );
    // A generator's does not keep that step.
    project.ok("phase validate --only *.gguf-q8_0");
    let run = project
        .run("phase all --json --set models.tiny.head=label")
        .exits(1)
        .says("test row on line 4: the runtime's tokenizer differs at token");
    assert_eq!(run.with_outcome("failed"), ["validate tiny.gguf-q8_0"]);
    assert_eq!(run.with_outcome("blocked"), ["stage tiny.gguf-q8_0"]);
}

#[test]
fn trimming_reads_the_training_rows_alone() {
    let project = Project::new();
    let mut test = rows(300..303);
    test.push(json!({"text": "my unused lamp", "label": "late"}));
    project.write("test.jsonl", jsonl(&test));
    let kept = |set: &str| {
        let run =
            project.ok(&format!("phase train --set models.tiny.train.epochs=0 --set models.tiny.{set}"));
        let tokenizer = read_json(run.folder("train tiny").join("model/tokenizer.json"));
        ["Ġlamp", "Ą", "Ġunused"].map(|token| tokenizer["model"]["vocab"][token].is_number())
    };
    assert_eq!(kept("vocabulary_budget=0"), [true, true, false]);
    assert_eq!(kept("vocabulary_budget=999"), [true; 3]);
    assert_eq!(kept("vocabulary=full"), [true; 3]);
}

#[test]
fn without_a_vulkan_driver_auto_takes_the_cpu_and_gpu_is_refused() {
    let mut project = Project::new();
    let no_driver = project.path("none.json").display().to_string();
    project.env.push(("VK_ICD_FILENAMES", no_driver.clone()));
    project.env.push(("VK_DRIVER_FILES", no_driver));
    project.ok("phase train --set models.tiny.train={device='auto',epochs=0}").says("on cpu");
    let reason = if cfg!(feature = "gpu") {
        "no Vulkan adapter"
    } else {
        "device = \"gpu\", but this build has no GPU support"
    };
    project
        .run("phase train --set models.tiny.train.device=gpu")
        .exits(2)
        .says("models.tiny.train.device")
        .says(reason);
}
