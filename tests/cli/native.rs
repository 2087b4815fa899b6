//! GGUF bundles that are judged and run in the native engine.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, rows, with_several_labels, with_spans};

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
