//! Rule 6: a step reruns when, and only when, something that it reads has changed.

use std::fs;

use crate::checkpoint::Checkpoint;
use crate::project::{Project, jsonl, rows};

/// A project with one artifact, already staged.
fn staged() -> Project {
    let project = Project::new();
    project.edit_recipe(r#""onnx-int8", "gguf-q8_0""#, r#""onnx-int8""#);
    project.ok("phase all");
    project
}

fn phases_run(project: &Project, arguments: &str) -> String {
    let ran = project.ok(arguments).with_outcome("ran");
    let phases: Vec<&str> = ran.iter().map(|step| step.split(' ').next().unwrap()).collect();
    phases.join(" ")
}

#[test]
fn rule_6_each_change_reruns_only_the_steps_that_read_it() {
    let project = staged();
    project.write("train.jsonl", jsonl(&rows(0..240)));
    project.edit_recipe("version = 1", "version = 1 # a comment");
    assert_eq!(phases_run(&project, "phase all"), "");

    project.edit_recipe("[measure]", "[tasks.intent.gates]\naccuracy = { min = 0.5 }\n[measure]");
    assert_eq!(
        project.ok("status").reason("stage tiny.onnx-int8"),
        "gates.accuracy.min changed from unset to 0.5"
    );
    assert_eq!(phases_run(&project, "phase all"), "stage");
    assert_eq!(phases_run(&project, "phase all --threads 2"), "validate calibrate stage");
    let full_range = "phase all --set models.tiny.export.onnx-int8.reduce_range=false \
        --set tasks.intent.gates={accuracy={min=0},drop={max=1}}";
    assert_eq!(phases_run(&project, full_range), "export validate calibrate stage");

    project.write("test.jsonl", jsonl(&rows(400..430)));
    assert_eq!(project.ok("status").reason("prepare intent"), "the test file changed");
    assert_eq!(phases_run(&project, "phase all"), "prepare evaluate validate calibrate stage");

    project.edit_recipe("epochs = 5", "epochs = 6");
    let status = project.ok("phase all --dry-run");
    assert_eq!(status.reason("train tiny"), "train.epochs changed from 5 to 6");
    assert_eq!(status.with_outcome("fresh"), ["prepare intent"]);
    assert_eq!(phases_run(&project, "phase export"), "train evaluate export");

    Checkpoint::of("llama3").write(&project.path("base"));
    assert_eq!(project.ok("status").reason("train tiny"), "base changed");
}

#[test]
fn forcing_reruns_the_named_phase_and_measuring_again_adds_evidence_not_a_version() {
    let project = staged();
    assert_eq!(phases_run(&project, "phase train --force"), "train");
    assert_eq!(phases_run(&project, "phase calibrate --force"), "calibrate");
    assert_eq!(phases_run(&project, "phase all"), "stage");
    assert_eq!(project.ok("list").json().as_array().unwrap().len(), 1);
    assert_eq!(project.ok("show tiny.onnx-int8").json()["evidence"]["earlier"].as_array().unwrap().len(), 1);
}

#[test]
fn a_name_follows_the_last_passing_stage_even_a_fresh_one() {
    let project = staged();
    let digest = || project.ok("show tiny.onnx-int8").json()["digest"].as_str().unwrap().to_owned();
    let first = digest();
    project.edit_recipe("epochs = 5", "epochs = 5, seed = 1");
    project.ok("predict tiny.onnx-int8").says("has changed since");
    project.run("phase all --set tasks.intent.gates.rows.min=99").exits(1);
    assert_eq!(digest(), first);
    project.ok("phase all");
    assert_ne!(digest(), first);
    assert_eq!(project.ok(&format!("show tiny.onnx-int8@{first}")).json()["selected"], false);

    project.edit_recipe(", seed = 1", "");
    assert_eq!(phases_run(&project, "phase all"), "");
    assert_eq!(digest(), first);
    assert_eq!(project.ok("predict tiny.onnx-int8").stderr, "");
}

#[test]
fn damaged_or_removed_results_are_made_again() {
    let project = staged();
    let before = project.ok("show tiny.onnx-int8").json();
    let exported = project.ok("status").folder("export tiny.onnx-int8");
    fs::write(exported.join("bundle/onnx/model_quantized.onnx"), "cut").unwrap();
    assert_eq!(phases_run(&project, "phase all"), "export");
    fs::remove_file(format!("{}/config.json", before["path"].as_str().unwrap())).unwrap();
    assert_eq!(phases_run(&project, "phase all"), "stage");
    assert_eq!(project.ok("show tiny.onnx-int8").json()["digest"], before["digest"]);
    project.ok("predict tiny.onnx-int8 test.jsonl");
}

#[test]
fn looking_writes_nothing() {
    let project = Project::new();
    assert_eq!(project.ok("status").with_outcome("stale").len(), 11);
    assert_eq!(project.ok("phase all --dry-run --only tiny.gguf*").with_outcome("stale").len(), 7);
    assert_eq!(project.ok("list").json(), serde_json::json!([]));
    assert!(!project.path("artifacts").exists());
}
