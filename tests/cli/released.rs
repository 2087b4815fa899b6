//! What users stored with format version 1 must open, whole, in every later release. The fixtures are never rewritten.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json};
use crate::recorded::{Tolerance, compare, project_with};

const SCORES: Tolerance = Tolerance::absolute(1e-3);
const NATIVE_LOGITS: Tolerance = Tolerance::absolute(1e-3);
/// llama.cpp rounds what it multiplies to f16 or 8 bits, and picks its kernels by the CPU.
const LLAMA_LOGITS: Tolerance = Tolerance::absolute(5e-2);

fn staged_names(project: &Project) -> Vec<String> {
    let listed = project.ok("list").json();
    listed.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_artifacts_folder_of_format_version_1_opens() {
    let project = project_with(&["v1/."]);
    assert_eq!(project.ok("phase prepare").with_outcome("ran").len(), 2);
    let listed = project.ok("list");
    assert_eq!(listed.stderr, "");
    assert_eq!(listed.json().as_array().unwrap().len(), 3);
    for entry in listed.json().as_array().unwrap() {
        let name = entry["name"].as_str().unwrap();
        project.ok(&format!("verify {name} --key signing.pub.pem"));
        let scored = project.ok(&format!("score {name} test.jsonl")).json();
        assert!(number(&scored["metrics"]["exact_match"]) >= 0.9, "{scored}");
        assert_eq!(scored["digest"], entry["digest"]);
    }
    assert_eq!(project.ok("show intent:live").json()["name"], "encoder.onnx-int8");
    assert_eq!(project.ok("ledger").json().as_array().unwrap().len(), 6);
    project.ok("rollback intent:live --key signing.pub.pem");
    assert_eq!(project.ok("show intent:live").json()["protected"], true);
}

#[test]
fn safetensors_bundles_and_separate_heads_verify_and_predict_as_they_did() {
    let project = project_with(&["v1-more/."]);
    let recorded = read_json(project.path("answers.json"));
    let texts = recorded["texts"].as_array().unwrap();
    let rows: Vec<Value> = texts.iter().map(|text| json!({"text": text})).collect();
    let names = staged_names(&project);
    assert_eq!(names.len(), recorded["bundles"].as_object().unwrap().len());
    for name in names {
        project.ok(&format!("verify {name} --key signing.pub.pem"));
        let predictions = project.feed(&format!("predict {name}"), jsonl(&rows)).exits(0).lines();
        compare(&name, &json!(predictions), &recorded["bundles"][&name]["predictions"], SCORES).unwrap();
    }
}

#[test]
fn safetensors_bundles_and_separate_heads_give_the_logits_that_they_did() {
    let project = project_with(&["v1-more/."]);
    let recorded = read_json(project.path("answers.json"));
    for (name, bundle) in recorded["bundles"].as_object().unwrap() {
        let command = format!("worker {}", bundle["folder"].as_str().unwrap());
        let logits = project.feed(&command, format!("{}\n", bundle["request"])).exits(0).json();
        let tolerance = if name.ends_with(".safetensors") { NATIVE_LOGITS } else { LLAMA_LOGITS };
        compare(name, &logits, &bundle["logits"], tolerance).unwrap();
    }
}

#[test]
fn a_later_release_does_not_take_an_unchanged_recipe_for_a_changed_one() {
    let row = jsonl(&[json!({"text": "please refund parcel 7"})]);
    for fixture in ["v1/.", "v1-more/."] {
        let project = project_with(&[fixture]);
        let names = staged_names(&project);
        for name in &names {
            let run = project.feed(&format!("predict {name}"), &row).exits(0);
            assert!(!run.stderr.contains("has changed since"), "{}", run.stderr);
        }
        // A recipe that no longer loads would give no warning either.
        project.edit_recipe("kind = \"extract\"", "kind = \"extract\"\nseed = 1");
        let tagger = names.iter().find(|name| name.starts_with("tagger.")).unwrap();
        project.feed(&format!("predict {tagger}"), &row).exits(0).says("has changed since");
    }
}
