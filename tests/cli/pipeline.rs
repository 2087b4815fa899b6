//! From rows to staged bundles, and what can be done with those.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows, sha256, with_several_labels, with_spans};

pub const EVERY_EXPORT: [&str; 9] = [
    "onnx-int8",
    "onnx-f32",
    "gguf-q8_0",
    "gguf-f16",
    "gguf-bf16",
    "gguf-q4_k_m",
    "safetensors",
    "onnx-int4",
    "gguf-q4_0",
];

pub fn with_every_export(project: &Project) {
    project.edit_recipe(r#"["onnx-int8", "gguf-q8_0"]"#, &json!(EVERY_EXPORT).to_string());
}

#[test]
fn a_classifier_is_staged_in_every_export_and_answers_as_its_evidence_says() {
    let project = Project::new();
    with_every_export(&project);
    let run = project.ok("phase all").says("on cpu");
    assert_eq!(run.with_outcome("ran").len(), 3 + 4 * EVERY_EXPORT.len());
    let log = fs::read_to_string(project.path("artifacts/toolkit.log")).unwrap();
    assert_eq!(log, run.stderr);
    for line in log.lines() {
        assert!(line[..20].parse::<jiff::Timestamp>().is_ok(), "{log}");
    }

    let listed = project.ok("list").json();
    assert_eq!(listed.as_array().unwrap().len(), EVERY_EXPORT.len());
    for entry in listed.as_array().unwrap() {
        assert_eq!(entry["status"], "staged");
        assert_predicts_as_its_metrics_say(&project, entry);
        assert_bundle_matches_its_entry(&project, entry);
    }
    assert!(project.run("list").stdout.contains("tiny.gguf-f16"));
    assert!(project.run("show tiny.gguf-f16").stdout.contains("late broken"));
    let native = project.ok("show tiny.safetensors").json();
    assert_eq!(native["evidence"]["runtime"], concat!("native (toolkit ", env!("CARGO_PKG_VERSION"), ")"));
}

fn assert_predicts_as_its_metrics_say(project: &Project, entry: &Value) {
    let name = entry["name"].as_str().unwrap();
    let metrics = &entry["metrics"];
    assert!(number(&metrics["accuracy"]) >= 0.9, "{entry}");
    assert!(number(&metrics["variants"]["chat"]["accuracy"]) >= 0.9, "{entry}");
    assert!(number(&metrics["variants"]["chat-free"]["accuracy"]) >= 0.9, "{entry}");
    assert_eq!(metrics["rows"], 30);
    assert_eq!(metrics["malformed"], 0);

    let test = rows(300..330);
    let answers = project.ok(&format!("predict {name} test.jsonl")).lines();
    let right = answers.iter().zip(&test).filter(|(answer, row)| answer["label"] == row["label"]).count();
    assert_eq!(right as f64 / 30.0, number(&metrics["accuracy"]));
    for answer in &answers {
        assert!((0.25..=1.0).contains(&number(&answer["score"])), "{answer}");
    }
}

fn assert_bundle_matches_its_entry(project: &Project, entry: &Value) {
    let name = entry["name"].as_str().unwrap();
    let digest_start = &entry["digest"].as_str().unwrap()[..5];
    let mut shown = project.ok(&format!("show {name}@{digest_start}")).json();
    let evidence = shown.as_object_mut().unwrap().remove("evidence").unwrap();
    assert_eq!(shown, *entry);

    let bundle = PathBuf::from(entry["path"].as_str().unwrap());
    assert!(bundle.is_absolute());
    assert_eq!(evidence, read_json(bundle.join("evidence.json")));
    let digest = |file: &str| sha256(fs::read(bundle.join(file)).unwrap());
    assert_eq!(entry["digest"], digest("manifest.json"));
    assert_eq!(evidence["card_sha256"], digest("README.md"));

    let manifest = read_json(bundle.join("manifest.json"));
    for (file, hash) in manifest["files"].as_object().unwrap() {
        assert_eq!(*hash, digest(file), "{file}");
    }
    assert_eq!(manifest["labels"], json!(["late", "late broken", "refund"]));
    let card = fs::read_to_string(bundle.join("README.md")).unwrap();
    assert!(card.contains(r#"root ::= "late" | "late broken""#));
}

#[test]
fn an_extractor_learns_from_spans_and_copies_only_from_its_input() {
    let project = Project::new();
    let train: Vec<Value> = rows(0..240).into_iter().map(with_spans).collect();
    project.write("train.jsonl", jsonl(&train));
    project.edit_recipe("classify", "extract");
    project.edit_recipe("epochs = 5", "epochs = 10");
    project.ok("phase all --set tasks.intent.gates.micro_f1.min=0.8");
    let known = with_spans(rows(301..302).remove(0));
    let odd = "\"Zoë\" \\ <|im_end|>\u{4} 東京\n";
    let input = jsonl(&[known.clone(), json!({"text": odd}), json!({"text": ""})]);
    for name in ["tiny.onnx-int8", "tiny.gguf-q8_0"] {
        let answers = project.feed(&format!("predict {name}"), &input).exits(0).lines();
        assert_eq!(answers[0]["spans"], known["spans"]);
        for value in answers[1]["fields"].as_object().unwrap().values() {
            assert!(odd.contains(value.as_str().unwrap()), "{value}");
        }
        assert_eq!(answers[2]["fields"], json!({}));
    }
}

#[test]
fn rows_with_several_labels_are_scored_by_micro_f1() {
    let project = Project::new();
    project.reshape_rows(with_several_labels);
    project.ok(
        "phase all --only *gguf* --set tasks.intent.gates.micro_f1.min=0.9 --set models.tiny.train.epochs=10",
    );
    let answers = project.feed("predict tiny.gguf-q8_0", jsonl(&rows(300..303))).lines();
    let labels: Value = answers.iter().map(|answer| answer["labels"].clone()).collect();
    assert_eq!(labels, json!([[], ["late"], ["broken", "late"]]));
    assert!(number(&answers[2]["scores"]["broken"]) > 0.3);
}

#[test]
fn a_failed_gate_shows_its_metric_and_limit_and_stops_only_its_artifact() {
    let project = Project::new();
    let gates = "[tasks.intent.gates]\nrows = { min = 99 }\n[models.tiny.gates]\nrows = { min = 31 }\n\
        [models.tiny.export.gguf-q8_0.gates]\nrows = { min = 30 }\n[measure]";
    project.edit_recipe("[measure]", gates);
    let run =
        project.run("phase all --json").exits(1).says("rows (raw) is 30, min 31; rows (chat) is 30, min 31");
    assert_eq!(run.with_outcome("failed"), ["stage tiny.onnx-int8"]);
    let listed = project.ok("list").json();
    let names: Vec<&Value> = listed.as_array().unwrap().iter().map(|entry| &entry["name"]).collect();
    assert_eq!(names, ["tiny.gguf-q8_0"]);
    assert!(project.ok("status").reason("stage tiny.onnx-int8").contains("is 30, min 31"));
    project.run("predict tiny.onnx-int8").exits(2).says("is not staged");
    assert!(project.run("phase all --json").exits(1).with_outcome("ran").is_empty());
}

#[test]
fn rule_3_unknown_labels_malformed_outputs_and_overlap_all_count() {
    let project = Project::new();
    let mut test = [rows(300..327), rows(1..2), rows(5..6)].concat();
    test.push(json!({"text": "my rug refund", "label": "never seen"}));
    project.write("test.jsonl", jsonl(&test));
    project.edit_recipe("test =", "validation = \"../validation.jsonl\"\ntest =");
    project.write("validation.jsonl", jsonl(&rows(400..409)));
    project
        .run("phase all --set tasks.intent.gates.overlap.max=1")
        .exits(1)
        .says("overlap (raw) is 2, max 1")
        .says("training lacks [\"never seen\"]");

    let run = project.ok("phase validate --set models.tiny.decoding=free --set models.tiny.train.epochs=0");
    let untrained = read_json(run.folder("validate tiny.onnx-int8").join("metrics.json"));
    assert_eq!(untrained["accuracy"], json!(0.0));
    assert_eq!(untrained["malformed"], 30);
    assert_eq!(untrained["rows"], 30);
    assert_eq!(untrained["per_label"]["never seen"]["support"], 1);
    assert!(number(&untrained["majority"]) >= 0.3);
}

#[test]
fn rules_4_and_5_a_copied_bundle_works_alone_and_a_row_owes_nothing_to_its_neighbours() {
    let project = Project::new();
    let elsewhere = Project::empty();
    project.ok("phase all --only tiny.onnx-int8");
    let shown = project.ok("show tiny.onnx-int8").json();
    assert!(!shown["evidence"]["host"]["cpu_features"].as_array().unwrap().is_empty());
    fs::rename(shown["path"].as_str().unwrap(), elsewhere.path("copy")).unwrap();
    drop(project);

    let mut test = rows(300..310);
    let forwards = elsewhere.feed("predict copy", jsonl(&test)).exits(0).lines();
    assert_eq!(elsewhere.feed("predict copy", jsonl(&test[4..5])).lines(), forwards[4..5]);
    test.reverse();
    let mut backwards = elsewhere.feed("predict copy", jsonl(&test)).lines();
    backwards.reverse();
    assert_eq!(backwards, forwards);

    let input = "{\"id\": 7, \"text\": \"refund\"}\n{broken\n\n{\"id\": \"b\", \"txt\": \"x\"}\n".to_owned()
        + &jsonl(&[json!({"text": "late ".repeat(9999)})]);
    let mixed = elsewhere.feed("predict copy", input).exits(2).says("stdin:2").lines();
    assert_eq!(mixed[0]["id"], 7);
    assert_eq!(mixed[2]["id"], "b");
    assert_eq!(mixed[3]["truncated"], true);
    let failed: Vec<bool> = mixed.iter().map(|line| line["error"].is_string()).collect();
    assert_eq!(failed, [false, true, true, false]);

    elsewhere.edit("copy/tokenizer.json", "\"version\"", " \"version\"");
    elsewhere.run("predict copy").exits(1).says("tokenizer.json is missing or does not match");
    elsewhere.edit("copy/manifest.json", "late broken", "broken");
    elsewhere.run("predict copy").exits(1).says("not the one that the evidence names");
    elsewhere.edit("copy/manifest.json", "\"config.json\"", "\"../config.json\"");
    elsewhere.run("predict copy").exits(2).says("outside the bundle");
}

#[test]
fn rule_8_the_benchmark_times_distinct_rows_in_a_worker_of_its_own() {
    let project = Project::new();
    project.edit_recipe("requests = 20", "");
    project.ok("phase all --only tiny.gguf-q8_0");
    let entry = project.ok("show tiny.gguf-q8_0").json();
    let metric = |key: &str| number(&entry["calibration"][key]);
    assert_eq!(metric("requests"), 200.0);
    assert_eq!(metric("failures"), 0.0);
    assert_eq!(number(&entry["evidence"]["host"]["threads"]), 1.0);
    assert!(metric("ttft_p50") > 0.0);
    assert!(metric("ttft_p50") <= metric("latency_p50"));
    assert!(metric("latency_p50") <= metric("latency_p95"));
    assert!(metric("tok_s") > 0.0);
    assert!(metric("cold_ms") > 0.0);
    let rss = metric("rss_MiB");
    if cfg!(target_os = "linux") {
        assert!(rss > 1.0);
    }
    let files = fs::read_dir(entry["path"].as_str().unwrap()).unwrap();
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((metric("size_MiB") - bytes as f64 / 1048576.0).abs() < 0.002);

    // Each text now stands five times, and one starts the worker while five warm it up.
    project.write("train.jsonl", jsonl(&rows(0..30)).repeat(5));
    let run = project.ok("phase calibrate --only tiny.gguf-q8_0").says("distinct texts for only 54");
    let benchmark = read_json(run.folder("calibrate tiny.gguf-q8_0").join("calibration.json"));
    assert_eq!(benchmark["requests"], 54);
}

#[test]
fn init_writes_a_recipe_whose_data_prepares_and_never_overwrites() {
    let project = Project::empty();
    project.ok("init");
    let run = project.ok("phase prepare");
    assert_eq!(run.with_outcome("ran").len(), 2, "{}", run.stderr);
    assert!(!run.stderr.contains("also stand"), "{}", run.stderr);
    assert_eq!(project.ok("status").with_outcome("stale").len(), 3 * 2 + 6 * 4);
    assert_eq!(project.ok("init").json()["written"], json!([]));
    project.write("recipes/default.toml", "mine");
    project.run("init").exits(2).says("recipes/default.toml is already there");
    assert_eq!(fs::read(project.path("recipes/default.toml")).unwrap(), b"mine");

    let doctor = project.ok("doctor").json();
    let checks = doctor["checks"].as_array().unwrap();
    let check = |name: &str| checks.iter().find(|check| check["name"] == name).unwrap();
    assert_eq!(check("llama.cpp")["ok"], true);
    assert_eq!(check("recipe")["ok"], false);
    let gpu = check("gpu")["detail"].as_str().unwrap();
    let built_without_gpu = !cfg!(feature = "gpu");
    assert_eq!(gpu.contains("this build has no GPU support"), built_without_gpu, "{gpu}");
}
