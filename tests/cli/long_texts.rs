//! Long and dirty texts, and texts unlike any in training.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows};

fn manifest(project: &Project) -> Value {
    let path = project.ok("show tiny.onnx-int8").json()["path"].take();
    read_json(std::path::Path::new(path.as_str().unwrap()).join("manifest.json"))
}

fn around(row: Value, before: &str, after: &str) -> Value {
    json!({"text": format!("{before}{}{after}", row["text"].as_str().unwrap()), "label": row["label"]})
}

#[test]
fn a_label_that_shows_only_at_a_long_texts_end_is_learnt_unless_the_recipe_asks_for_the_start() {
    let project = Project::on("bert");
    project.reshape_rows(|row| around(row, &"please ".repeat(90), ""));
    project.edit_recipe("layers =", "max_length = 48\nlayers =");
    project
        .ok("phase all --set tasks.intent.gates.accuracy.min=0.9")
        .says("the first 36 tokens and the last 12");
    assert_eq!(manifest(&project)["long_texts"], "ends");
    let answer = project.ok("predict tiny.gguf-q8_0 test.jsonl").lines().remove(1);
    assert_eq!((&answer["label"], &answer["truncated"]), (&json!("late"), &json!(true)));
    project.run("phase all --set models.tiny.long_texts=start").exits(1).says("no better than");
}

#[test]
fn windows_read_the_middle_too() {
    let project = Project::on("bert");
    project.reshape_rows(|row| around(row, &"please ".repeat(24), &" please".repeat(24)));
    project.edit_recipe("layers =", "max_length = 24\nlong_texts = 'windows'\nlayers =");
    project.ok("phase all --set tasks.intent.gates.accuracy.min=0.9");
    assert!(project.ok("predict tiny.onnx-int8 test.jsonl").lines()[0]["truncated"].is_null());
}

#[test]
fn init_offers_cleaning_and_predict_cleans_as_training_did() {
    let project = Project::on("bert");
    project.reshape_rows(|row| around(row, "<!-- say what is wrong -->\nDear team,\n<p>", "</p>"));
    project.ok("init fitted --data train.jsonl");
    let recipe = std::fs::read_to_string(project.path("fitted/recipes/default.toml")).unwrap();
    let clean = "clean = [\"comments\", \"html\", \"boilerplate\"]";
    assert!(recipe.contains(clean) && recipe.contains("minutes = 10"), "{recipe}");

    project.edit_recipe("layers =", &format!("{clean}\nlayers ="));
    project.ok("phase all");
    let written = manifest(&project);
    assert_eq!((&written["boilerplate"], &written["max_length"]), (&json!(["Dear team,"]), &json!(128)));
    let dirty = project.ok("predict tiny.onnx-int8 test.jsonl").lines();
    assert_eq!(dirty, project.feed("predict tiny.onnx-int8", jsonl(&rows(300..330))).lines());
    project.run("phase all --set models.tiny.clean=['soap']").exits(2).says("soap");
}

#[test]
fn a_text_unlike_the_training_rows_has_a_high_novelty_and_can_be_left_unanswered() {
    for family in ["bert", "llama"] {
        let project = Project::on(family);
        project.ok("phase train");
        project.ok("phase all --set models.tiny.abstain={novelty=0.98}");
        let texts = "qwzx vbnm refund plkj\n!!!\nmy rug from Oslo slow 7\n";
        let answers = project.feed("predict tiny.onnx-int8", texts).exits(0).lines();
        for odd in &answers[..2] {
            assert!(number(&odd["novelty"]) > 0.98 && odd["label"].is_null(), "{odd}");
        }
        assert_eq!(answers[2]["label"], "late", "{}", answers[2]);
    }
}

#[test]
fn a_private_bundle_does_not_hold_the_words_that_novelty_goes_by() {
    let project = Project::on("bert");
    project.ok("phase all --set tasks.intent.private=true");
    assert!(manifest(&project)["files"]["novelty.json"].is_null());
    assert!(project.feed("predict tiny.onnx-int8", "my rug slow\n").json()["novelty"].is_null());
}
