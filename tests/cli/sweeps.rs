//! A matrix of models, and steps side by side.

use serde_json::Value;

use crate::project::{Project, number};

/// Each staged artifact's name and digest.
pub fn digests(project: &Project, artifacts: &str) -> Vec<(String, String)> {
    let listed = project.ok(&format!("list --artifacts {artifacts}")).json();
    let mut digests = Vec::new();
    for entry in listed.as_array().unwrap() {
        digests.push((entry["name"].to_string(), entry["digest"].to_string()));
    }
    digests.sort();
    digests
}

#[test]
fn a_matrix_expands_to_named_models_and_jobs_side_by_side_stage_the_same_bundles() {
    let project = Project::on("bert");
    project.edit_recipe("layers = [0, 2]", "matrix = { layers = [[0], [0, 2]], seed = [0, 1] }");
    project.edit_recipe(", \"gguf-q8_0\"", "");
    let ran = project.ok("phase all --jobs 3 --threads 3").with_outcome("ran");
    assert_eq!(ran.len(), 1 + 4 * 6);
    assert!(ran.contains(&"train tiny-layers0_2-seed1".into()));
    assert!(project.ok("phase all --only tiny --threads 3").with_outcome("ran").is_empty());
    project.ok("phase all --artifacts serial");
    assert_eq!(digests(&project, "artifacts"), digests(&project, "serial"));

    let overridden = project.ok("phase train --dry-run --set models.tiny.train.seed=7");
    assert_eq!(overridden.with_outcome("stale"), ["train tiny-layers0", "train tiny-layers0_2"]);
    project.run("status --set models.tiny.matrix.train=[{epochs=1}]").exits(2).says("not a table of lists");

    let listed = project.ok("list").json();
    let pair: Vec<&Value> = listed
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["seeds"]["group"] == "tiny-layers0.onnx-int8")
        .collect();
    assert_eq!(pair.len(), 2);
    let first = number(&pair[0]["metrics"]["accuracy"]);
    let second = number(&pair[1]["metrics"]["accuracy"]);
    let seeds = &pair[0]["seeds"];
    assert_eq!(seeds["mean"], (first + second) / 2.0);
    let deviation = (first - second).abs() / 2_f64.sqrt();
    assert!((number(&seeds["deviation"]) - deviation).abs() < 1e-9);

    let matrix = "{layers=[[0]],seed=[0],learning_rate=[1e30,4e-3]}";
    let run = project.run(&format!("phase all --jobs 2 --json --set models.tiny.matrix={matrix}")).exits(3);
    assert_eq!(run.with_outcome("failed").len(), 1);
    assert_eq!(run.with_outcome("blocked").len(), 5);
    assert_eq!(run.with_outcome("ran").len(), 6);
}
