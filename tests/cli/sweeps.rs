//! A matrix of models, and steps side by side.

use serde_json::Value;

use crate::project::{Project, number};

/// Each staged artifact's name and digest.
pub fn digests(project: &Project, artifacts: &str) -> Vec<(String, String)> {
    let listed = project.ok(&format!("list --artifacts {artifacts}")).json();
    let mut digests: Vec<_> = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| (entry["name"].to_string(), entry["digest"].to_string()))
        .collect();
    digests.sort();
    digests
}

#[test]
fn a_matrix_expands_to_named_models_and_jobs_side_by_side_stage_the_same_bundles() {
    let project = Project::on("bert");
    project.edit_recipe("layers = [0, 2]", "matrix = { layers = [[0], [0, 2]], seed = [0, 1] }");
    project.edit_recipe(", \"gguf-q8_0\"", "");
    let run = project.ok("phase all --jobs 3 --threads 3");
    assert!(
        run.with_outcome("ran").len() == 1 + 4 * 6
            && run.with_outcome("ran").contains(&"train tiny-layers0_2-seed1".into())
    );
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
    let [a, b] = [0, 1].map(|at| number(&pair[at]["metrics"]["accuracy"]));
    assert!(
        pair.len() == 2
            && pair[0]["seeds"]["mean"] == (a + b) / 2.0
            && (number(&pair[0]["seeds"]["deviation"]) - (a - b).abs() / 2_f64.sqrt()).abs() < 1e-9
    );

    let run = project.run("phase all --jobs 2 --json --set models.tiny.matrix={layers=[[0]],seed=[0],learning_rate=[1e30,4e-3]}").exits(3);
    assert_eq!(
        (run.with_outcome("failed").len(), run.with_outcome("blocked").len(), run.with_outcome("ran").len()),
        (1, 5, 6)
    );
}
