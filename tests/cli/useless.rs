//! The default gates that stop a model which has learnt nothing, or whose scores say nothing.

use serde_json::json;

use crate::project::{Project, jsonl, rows};

#[test]
fn a_model_no_better_than_the_commonest_answer_fails_unless_the_recipe_has_its_own_gate() {
    let project = Project::new();
    // Every test row has the label that is commonest in training, so nothing can beat giving that.
    project.write("train.jsonl", jsonl(&[rows(0..240), rows(601..602)].concat()));
    let late: Vec<_> =
        rows(300..330).into_iter().map(|row| json!({"text": row["text"], "label": "late"})).collect();
    project.write("test.jsonl", jsonl(&late));
    project
        .run("phase all --only tiny.gguf-q8_0")
        .exits(1)
        .says("most common answer")
        .says("accuracy = { min = 0 }");
    let own = "phase all --only tiny.gguf-q8_0 --set tasks.intent.gates.accuracy.min=0.1";
    project.ok(own).says("warning: stage tiny.gguf-q8_0: accuracy is");
}

#[test]
fn test_rows_that_mostly_stand_in_training_fail_unless_the_recipe_allows_them() {
    let project = Project::new();
    project.write("test.jsonl", jsonl(&[rows(0..16), rows(300..314)].concat()));
    let run = "phase all --only tiny.gguf-q8_0";
    project.run(run).exits(1).says("16 of the 30 rows").says("overlap = { max = 30 }");
    project.ok(&format!("{run} --set tasks.intent.gates.overlap.max=30"));
    project
        .ok(&format!("{run} --set tasks.intent.gates.accuracy.min=0.1"))
        .says("warning: stage tiny.gguf-q8_0: 16 of");
}
