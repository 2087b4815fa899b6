//! GGUF bundles that are judged and run in the native engine.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows, with_several_labels, with_spans};

const NATIVE: &str = "exports = ['gguf-q8_0', 'gguf-f16']\n\
    export = { gguf-q8_0.runtime = 'native', gguf-f16.runtime = 'native' }\n";

fn project(family: &'static str) -> Project {
    let mut project = Project::on(family);
    project.edit_recipe("exports = [\"onnx-int8\", \"gguf-q8_0\"]\n", NATIVE);
    // It has no library to find.
    project.env.push(("ORT_DYLIB_PATH", "nowhere".into()));
    project
}

/// `agreement` is with the trained model's own answers.
fn assert_judged_natively(project: &Project, case: &str) {
    for (export, least) in [("gguf-q8_0", 0.96), ("gguf-f16", 1.0)] {
        let shown = project.ok(&format!("show tiny.{export}")).json();
        assert!(number(&shown["metrics"]["agreement"]) >= least, "{case} {export}: {}", shown["metrics"]);
        let runtime = shown["evidence"]["runtime"].as_str().unwrap();
        assert!(runtime.starts_with("native"), "{case}: {runtime}");
    }
}

#[test]
fn every_family_classifies_natively() {
    for family in ["bert", "roberta", "distilbert", "modernbert", "llama", "qwen2", "qwen3"] {
        let project = project(family);
        project.ok("phase all --set models.tiny.head=label");
        assert_judged_natively(&project, family);
    }
}

#[test]
fn every_other_head_runs_natively() {
    type Reshape = fn(Value) -> Value;
    let cases: [(&str, &str, &str, Reshape); 5] = [
        ("bert", "classify", "label", with_several_labels),
        ("modernbert", "extract", "spans", with_spans),
        ("qwen2", "extract", "spans", with_spans),
        ("llama", "extract", "generate", |row| row),
        ("qwen3", "classify", "generate", |row| row),
    ];
    for (family, kind, head, reshape) in cases {
        let project = project(family);
        project.reshape_rows(reshape);
        project.edit_recipe("classify", kind);
        project.edit_recipe("epochs = 5", "epochs = 10");
        project.ok(&format!("phase all --set models.tiny.head={head}"));
        assert_judged_natively(&project, &format!("{family} {head}"));
    }
}

#[test]
fn the_engine_is_part_of_a_version_and_answers_do_not_depend_on_threads() {
    let project = project("bert");
    project.ok("phase all --only *q8_0");
    let native = project.ok("show tiny.gguf-q8_0").json();
    let long = jsonl(&[json!({"text": "my rug from Oslo slow ".repeat(12)}), rows(300..301).remove(0)]);
    let answers = |threads: usize| {
        project.feed(&format!("predict tiny.gguf-q8_0 --threads {threads}"), &long).exits(0).lines()
    };
    assert_eq!(answers(1), answers(2));

    project.edit_recipe("gguf-q8_0.runtime = 'native', ", "");
    let run = project.ok("phase all --only *q8_0");
    assert!(run.with_outcome("fresh").contains(&"train tiny".into()));
    let stock = project.ok("show tiny.gguf-q8_0").json();
    assert!(stock["evidence"]["runtime"].as_str().unwrap().starts_with("llama.cpp"));
    assert_ne!(stock["digest"], native["digest"]);
}

#[test]
fn an_export_that_the_native_engine_cannot_run_is_refused_in_the_recipe() {
    let run = Project::new().run("phase all --set models.tiny.export.onnx-int8.runtime=native");
    run.exits(2).says("cannot run onnx-int8").says("gguf-q8_0");
}

#[test]
fn mpnets_gguf_is_judged_natively_unasked_and_its_card_says_that_it_must_be() {
    let project = Project::on("mpnet");
    project.ok("phase all --set models.tiny.layers=2");
    let shown = project.ok("show tiny.gguf-q8_0").json();
    assert!(shown["evidence"]["runtime"].as_str().unwrap().starts_with("native"));
    assert!(number(&shown["metrics"]["accuracy"]) >= 0.9);
    let card = std::fs::read_to_string(format!("{}/README.md", shown["path"].as_str().unwrap())).unwrap();
    assert!(card.contains("runs only in the toolkit and its packages"), "{card}");
    assert!(!card.contains("llama-server"), "{card}");
}

#[test]
fn four_bit_exports_are_smaller_and_run_natively_and_can_be_trained_further() {
    let project = Project::on("bert");
    project.edit_recipe(
        "\"gguf-q8_0\"]",
        "'gguf-q8_0', 'onnx-int4', 'gguf-q4_0']\nexport.gguf-q4_0.runtime = 'native'",
    );
    project.ok("phase all");
    let shown = |export: &str| project.ok(&format!("show tiny.{export}")).json();
    for (small, large) in [("onnx-int4", "onnx-int8"), ("gguf-q4_0", "gguf-q8_0")] {
        let size = |export| number(&shown(export)["calibration"]["size_MiB"]);
        assert!(size(small) < size(large) - 0.02, "{small}");
        assert!(number(&shown(small)["metrics"]["agreement"]) >= 0.96, "{small}");
        let again = format!(
            "phase evaluate --only again --set models.again={{task='intent',base='tiny.{small}',train.epochs=0}}"
        );
        let metrics = read_json(project.ok(&again).folder("evaluate again").join("metrics.json"));
        assert!(number(&metrics["test"]["accuracy"]) >= 0.9, "{small}: {metrics}");
    }
}
