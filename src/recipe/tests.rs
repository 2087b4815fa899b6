use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::describe;

use super::{Artifact, Metric, Recipe};

fn v1_fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(path)
}

fn v1_recipe(sets: &[&str]) -> Result<Recipe> {
    let sets: Vec<String> = sets.iter().copied().map(str::to_owned).collect();
    Recipe::load(&v1_fixture("recipes/default.toml"), &sets)
}

fn stored_digest(artifact: Artifact) -> Digest {
    let path = v1_fixture(&format!("artifacts/staged/{artifact}/selected.json"));
    let mut selection: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    serde_json::from_value(selection["settings"].take()).unwrap()
}

fn encoder(recipe: &Recipe) -> Artifact<'_> {
    recipe.artifacts().find(|artifact| artifact.model_name == "encoder").unwrap()
}

fn refusal(set: &str) -> String {
    describe(&v1_recipe(&[set]).err().unwrap())
}

#[test]
fn either_form_of_a_stored_digest_matches_its_recipe() {
    let recipe = v1_recipe(&[]).unwrap();
    assert_eq!(recipe.artifacts().count(), 3);
    for artifact in recipe.artifacts() {
        assert!(artifact.has_settings(&stored_digest(artifact)), "{artifact}");
        assert!(artifact.has_settings(&artifact.settings_digest()), "{artifact}");
    }
}

#[test]
fn the_settings_digest_is_stable() {
    let recipe = v1_recipe(&[]).unwrap();
    assert_eq!(
        encoder(&recipe).settings_digest().as_str(),
        "965159cd05e6ccc09bbb1edbffc8c0f54ea8a2633eb029c187aad9a38dfb8123"
    );
}

#[test]
fn a_stored_digest_notices_a_change_to_its_own_artifact_only() {
    let original = v1_recipe(&[]).unwrap();
    for stored in [stored_digest(encoder(&original)), encoder(&original).settings_digest()] {
        let unchanged = |set| encoder(&v1_recipe(&[set]).unwrap()).has_settings(&stored);
        assert!(!unchanged("models.encoder.train.epochs=9"));
        assert!(!unchanged("models.encoder.export.onnx-int8.reduce_range=false"));
        assert!(!unchanged("tasks.intent.gates.accuracy.min=0.5"));
        assert!(unchanged("models.decoder.train.epochs=9"));
        assert!(unchanged("models.encoder.exports=['onnx-int8','onnx-f32']"));
    }
}

#[test]
fn a_metric_has_one_spelling() {
    for metric in Metric::all() {
        assert_eq!(metric.to_string(), metric.name());
        assert_eq!(metric.name().parse::<Metric>().unwrap(), metric);
        assert_eq!(json!(metric), metric.name());
        assert_eq!(serde_json::from_value::<Metric>(json!(metric)).unwrap(), metric);
    }
}

#[test]
fn gates_are_in_the_order_of_their_names() {
    let recipe =
        v1_recipe(&["models.encoder.gates={size_MiB={max=9},rows={min=1},cold_ms={max=9}}"]).unwrap();
    let names: Vec<&str> = encoder(&recipe).gates().into_keys().map(Metric::name).collect();
    assert_eq!(names, ["accuracy", "cold_ms", "rows", "size_MiB"]);
}

#[test]
fn an_unknown_gate_is_refused_with_every_metric_as_a_choice() {
    let refusal = refusal("tasks.intent.gates.acuracy.min=1");
    assert!(refusal.starts_with("--set tasks.intent.gates.acuracy: unknown key `acuracy`"), "{refusal}");
    assert!(refusal.contains("did you mean `accuracy`? The choices are: accuracy, micro_f1, "), "{refusal}");
    assert!(refusal.ends_with("prefill_tok_s, decode_tok_s"), "{refusal}");
}

#[test]
fn a_further_set_is_gated_on_its_scores_only() {
    let refusal = refusal("tasks.intent.sets.safety={file='safety.jsonl',gates={drop={max=0}}}");
    assert!(refusal.contains("tasks.intent.sets.safety.gates.drop: unknown key `drop`"), "{refusal}");
    assert!(refusal.ends_with("rows, overlap, standard_error"), "{refusal}");
}
