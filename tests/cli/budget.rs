//! Time budgets, early stopping, and sets too small to choose an epoch by.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows};

fn report(project: &Project, more: &str) -> Value {
    read_json(project.ok(format!("phase train {more}").trim()).folder("train tiny").join("report.json"))
}

#[test]
fn a_budget_gives_up_epochs_and_a_rerun_repeats_its_choices() {
    let project = Project::on("bert");
    project.edit_recipe("epochs = 5", "epochs = 100000, minutes = 0.03");
    let dry = project.ok("phase all --dry-run").says("to fit minutes = 0.03");
    assert!(number(&dry.json()["steps"][1]["expected_seconds"]) > 0.0);
    assert!(!project.path("artifacts").exists());
    assert!(!project.ok("status").stderr.contains("expected"));

    let first = report(&project, "");
    assert!(number(&first["budget"]["epochs"]) < 100_000.0);
    assert_eq!(first["budget"]["layers"], 2);
    let weights = project.trained("");
    project.ok("phase train --force").says("as before");
    assert_eq!(project.trained(""), weights);
}

#[test]
fn the_clock_cuts_a_schedule_that_cannot_end_in_time_and_a_rerun_is_cut_alike() {
    let project = Project::on("bert");
    project.edit_recipe("epochs = 5", "epochs = 5000, minutes = 0.03");
    report(&project, "");
    // As if it had been planned on a machine that was far quicker.
    let kept =
        std::fs::read_dir(project.path("artifacts/budgets/tiny")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(kept, json!({"max_length": 128, "layers": 2, "epochs": 5000}).to_string()).unwrap();
    project.ok("phase train --force").says("the schedule is cut");
    let cut = report(&project, "");
    assert_eq!(cut["budget"]["cuts"].as_array().unwrap().last().unwrap()["end"], cut["steps"]);
    assert_eq!(project.trained(""), project.trained("--force"));
}

#[test]
fn training_stops_early_only_where_validation_can_tell() {
    let project = Project::on("bert");
    project.write("validation.jsonl", jsonl(&rows(400..600)));
    project.edit_recipe("test =", "validation = '../validation.jsonl'\ntest =");
    project.edit_recipe("epochs = 5", "epochs = 15");
    project.ok("phase train").says("stopping early");
    let epochs = |more| report(&project, more)["validation_scores"].as_array().unwrap().len();
    assert!(epochs("") < 10);
    assert_eq!(epochs("--set models.tiny.train.patience=0"), 15);
    project.ok("phase train --set models.tiny.train={epochs=2,learning_rate=1e-4}").says("still rising");
}

#[test]
fn a_small_set_is_trained_on_whole_unless_the_gates_need_its_validation_rows() {
    let project = Project::on("bert");
    let whole = report(&project, "");
    assert_eq!([&whole["rows_used"], &whole["best_epoch"]], [240, 5]);
    assert_eq!(whole["validation_scores"].as_array().unwrap().len(), 2);
    project.edit_recipe("test = \"../test.jsonl\"\n", "");
    let held = report(&project, "");
    assert_eq!([&held["rows_used"], &held["best_epoch"]], [216, 5]);
    assert_eq!(held["trained_on_validation"], false);
}
