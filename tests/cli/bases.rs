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
    let labelling = ["llama", "qwen3", "bert", "distilbert", "xlm-roberta", "modernbert", "mpnet"]
        .map(|family| (family, "label"));
    let tagging = ["qwen2", "mistral", "bert", "roberta", "modernbert"].map(|family| (family, "spans"));
    for (family, head) in [&decoders[..], &labelling, &tagging].concat() {
        let project = Project::on(family);
        with_every_export(&project);
        let has = |export: &str| family != "mpnet" || export != "gguf-q4_k_m";
        if !has("gguf-q4_k_m") {
            project.run("phase all").exits(2).says("choose gguf-q4_0");
            project.edit_recipe("\"gguf-q4_k_m\",", "");
        }
        project.edit_recipe("classify", if head == "spans" { "extract" } else { "classify" });
        // The gap is a share of the largest logit, which is near zero for a new label head or for arbitrary ids.
        let epochs = if head == "label" { 5 } else { 1 };
        let run = project.ok(&format!(
            "phase validate --set models.tiny.train.epochs={epochs} --set models.tiny.head={head} \
             --set tasks.intent.gates.drop.max=1"
        ));
        let bundle = |export: &str| run.folder(&format!("export tiny.{export}")).join("bundle");
        let trained = logits(&project, &bundle("safetensors"), head, json!([[1, 170, 80, 175, 90, 160, 33]]));
        let manifest = |export: &str| read_json(bundle(export).join("manifest.json"));
        let temperature = |export: &str| manifest(export)["temperature"].as_f64().unwrap_or(1.0);
        let largest = trained.iter().fold(0.0, |most: f64, logit| most.max(logit.abs()));
        for (export, tolerance) in
            EVERY_EXPORT.into_iter().zip([0.1, 1e-4, 0.05, 0.005, 0.02, 0.3, 1e-4, 0.3, 0.3])
        {
            if !has(export) {
                continue;
            }
            let stepwise =
                logits(&project, &bundle(export), head, json!([[1, 170, 80, 175], [90], [160, 33]]));
            assert_eq!(stepwise.len(), trained.len(), "{family}, {head}, {export}");
            // An ONNX graph has the temperature folded in.
            let folded = temperature("safetensors") / temperature(export);
            let gaps = trained.iter().zip(&stepwise).map(|(a, b)| (a - b * folded).abs());
            let gap = gaps.fold(0.0, f64::max) / largest;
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
    // A model that is trained here does not keep that step, whatever its head.
    for head in ["generate", "label"] {
        project.ok(&format!("phase all --only *gguf* --set models.tiny={{head='{head}',gates={{token_mismatches={{max=0}}}}}} --set models.tiny.gates.accuracy.min=0"));
    }
}

#[test]
fn rule_1_a_row_that_llama_cpp_would_tokenize_otherwise_is_counted_and_can_be_gated() {
    let project = Project::on("bert");
    let key = json!({"text": format!("my rug slow {}", "ab".repeat(60)), "label": "late"});
    project.write("test.jsonl", jsonl(&[rows(300..330), vec![key]].concat()));
    project.ok("phase all").says("on line 31, the runtime's tokenizer differs at token 4");
    let shown = project.ok("show tiny.gguf-q8_0").json();
    assert_eq!(shown["metrics"]["token_mismatches"], 1);
    let card = std::fs::read_to_string(format!("{}/README.md", shown["path"].as_str().unwrap())).unwrap();
    assert!(card.contains("other ids for 1 of the judged rows"), "{card}");
    let run = project.run("phase all --json --set tasks.intent.gates.token_mismatches.max=0").exits(1);
    assert_eq!(run.with_outcome("failed"), ["stage tiny.gguf-q8_0"]);
}

#[test]
fn a_head_of_its_own_is_kept_though_the_config_ties_it_and_wider_tensors_are_listed() {
    let project = Project::on("llama3");
    let untied = project.trained("");
    project.edit("base/config.json", "\"tie_word_embeddings\":false", "\"tie_word_embeddings\":true");
    project.ok("phase all --only *gguf*").says("it has its own, which is kept");
    assert_eq!(project.trained(""), untied);
    let fallbacks = project.ok("show tiny.gguf-q8_0").json()["evidence"]["fallbacks"].take();
    assert_eq!(fallbacks, json!({"blk.0.ffn_down.weight": "f16", "blk.1.ffn_down.weight": "f16"}));
}

#[test]
fn the_files_beside_a_tokenizer_have_the_last_word_and_a_head_that_is_not_there_has_no_keys() {
    let project = Project::on("roberta");
    project.write("base/added_tokens.json", json!({"unused": 5}).to_string());
    let trained = |project: &Project, file: &str| {
        let run = project.ok("phase train --set models.tiny={vocabulary='full',train={epochs=1}}");
        crate::project::read_json(run.folder("train tiny").join("model").join(file))
    };
    assert!(
        trained(&project, "tokenizer.json")["added_tokens"].to_string().contains("\"content\":\"unused\"")
    );

    let project = Project::on("bert");
    let tokenizer = trained(&project, "tokenizer.json");
    project.write("base/tokenizer.json", tokenizer.to_string());
    let other_case = tokenizer["normalizer"]["lowercase"] != true;
    project.write("base/tokenizer_config.json", json!({"do_lower_case": other_case}).to_string());
    assert_eq!(trained(&project, "tokenizer.json")["normalizer"]["lowercase"], other_case);

    let project = Project::on("modernbert");
    project.edit("base/config.json", "{", "{\"classifier_activation\": \"silu\",");
    assert_eq!(trained(&project, "config.json")["classifier_activation"], "gelu");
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
