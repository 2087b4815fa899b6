//! What is checked before a bundle runs or is promoted, what a private task keeps back, and users' text as text.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{Project, jsonl, read_json, rows, sha256};
use crate::registry::{bundle_of, staged};

fn copy(from: &Path, to: &Path) -> PathBuf {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-R").arg(from).arg(to).status().unwrap().success());
    to.into()
}

fn edit_json(file: PathBuf, edit: impl Fn(&mut Value)) {
    let mut json = read_json(file.clone());
    edit(&mut json);
    fs::write(file, json.to_string()).unwrap();
}

#[test]
fn a_bundle_that_does_not_match_its_signature_is_not_run_whoever_signed_it() {
    let project = Project::on("bert");
    project.ok("phase all --only *int8");
    let bundle = bundle_of(&project, "tiny.onnx-int8");
    let stranger = Project::empty();
    for user in [&project, &stranger] {
        let edited = copy(&bundle, &user.path("copy"));
        edit_json(edited.join("manifest.json"), |manifest| {
            manifest["labels"].as_array_mut().unwrap().reverse()
        });
        let digest = sha256(fs::read(edited.join("manifest.json")).unwrap());
        edit_json(edited.join("evidence.json"), |evidence| evidence["digest"] = json!(digest));
        user.feed("predict ./copy", "my rug slow\n").exits(1).says("does not match its signature");
        user.run("serve ./copy --port 0").exits(1).says("does not match its signature");
        user.write("texts.txt", "my rug slow\n");
        user.run("profile ./copy texts.txt").exits(1).says("does not match its signature");
        user.ok("show ./copy").says("does not match its signature");
    }

    copy(&bundle, &stranger.path("copy"));
    stranger.feed("predict ./copy", "my rug slow\n").exits(0).says("which is not trusted here");
    let key = project.path("config/toolkit/signing.pub.pem").display().to_string();
    assert_eq!(stranger.feed(&format!("predict ./copy --key {key}"), "my rug slow\n").exits(0).stderr, "");
    let other = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1/signing.pub.pem");
    stranger.feed(&format!("predict ./copy --key {other}"), "my rug slow\n").exits(1).says("not trusted");
    stranger.run(&format!("serve ./copy --port 0 --key {other}")).exits(1).says("not trusted");
}

#[test]
fn a_folder_that_holds_another_version_is_refused_and_is_staged_again() {
    let project = staged();
    let own = bundle_of(&project, "tiny.onnx-int8");
    copy(&bundle_of(&project, "weak.onnx-int8"), &own);
    for command in ["verify", "predict", "promote --to live --force"] {
        project.run(&format!("{command} tiny.onnx-int8")).exits(1).says("but it holds weak.onnx-int8");
    }
    project.ok("phase all");
    project.ok("verify tiny.onnx-int8");
}

#[test]
fn after_a_failed_run_a_bare_name_is_not_promoted_as_if_it_were_the_new_version() {
    let project = Project::new();
    project.ok("phase all --only *gguf*");
    let digest = project.ok("show tiny.gguf-q8_0").json()["digest"].take();
    project.run("phase all --only *gguf* --set tasks.intent.gates.rows.min=99").exits(1);
    project.run("promote tiny.gguf-q8_0 --to live").exits(1).says("the last run failed at stage");
    project.ok(&format!("promote tiny.gguf-q8_0@{} --to one", &digest.as_str().unwrap()[..8]));
    project.ok("promote tiny.gguf-q8_0 --to two --force");
    project.run("promote tiny.gguf-q8_0@ --to live").exits(2).says("has no digest");
    project.ok("phase all --only *gguf*");
    project.run("phase all --only *gguf* --set tasks.intent.train=absent.jsonl").exits(2);
    project.run("promote tiny.gguf-q8_0 --to live").exits(1).says("the last run failed before stage");
    project.ok("phase all --only *gguf*");
    project.ok("promote tiny.gguf-q8_0 --to three");
}

#[test]
fn a_private_tasks_report_quotes_no_row_and_stage_says_what_a_bundle_shows() {
    let project = Project::on("bert");
    project.ok("phase all --only *int8").says("`private = true` limits that");
    project.edit_recipe("kind =", "private = true\nkind =");
    project.ok("phase all --only *int8").says("a trimmed vocabulary shows");
    project.ok("phase all --only *int8 --set models.tiny.abstain.novelty=0.999").says("novelty.json shows");

    project.write(
        "test.jsonl",
        jsonl(&[json!({"text": "a", "label": "late"}), json!({"text": "b", "label": {"Ingrid": [1]}})]),
    );
    project.run("phase all").exits(2).says("Ingrid");
    project.ok("report");
    let page = fs::read_to_string(project.path("artifacts/report.html")).unwrap();
    assert!(page.contains("the task is private") && !page.contains("Ingrid"));
}

#[test]
fn labels_reach_neither_a_terminal_as_commands_nor_the_card_as_markdown() {
    const LABEL: &str = "\u{1b}[2J\u{9b}x`\n# ```[a](b)\u{202e}";
    let project = Project::new();
    project.edit_recipe("epochs = 5", "epochs = 15");
    project.reshape_rows(|mut row| {
        if row["label"] == "late" {
            row["label"] = json!(LABEL);
        }
        row
    });
    for command in [
        "phase all --only *gguf*",
        "inspect train.jsonl",
        "show tiny.gguf-q8_0",
        "score tiny.gguf-q8_0 test.jsonl",
    ] {
        let run = project.run(command).exits(0);
        assert!(!(run.stdout + &run.stderr).contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{command}");
    }
    let answer = project.feed("predict tiny.gguf-q8_0", jsonl(&rows(301..302)));
    assert!(answer.stdout.is_ascii());
    assert_eq!(answer.json()["label"], LABEL);
    let card = fs::read_to_string(bundle_of(&project, "tiny.gguf-q8_0").join("README.md")).unwrap();
    assert!(card.contains("- ```` \\u001b[2J\\u009bx`\\n# ```[a](b)\\u202e ````\n"), "{card}");
    assert!(card.contains("````gbnf\n"), "{card}");
}

#[test]
fn score_names_the_labels_that_the_model_does_not_know() {
    let project = Project::new();
    project.ok("phase all --only *gguf*");
    project.write("new.csv", "text,label\nmy rug slow,Late\nhello,praise\nmoney,refund\n");
    let run = project.ok("score tiny.gguf-q8_0 new.csv");
    run.says("\"Late\" (the model's \"late\" differs only in case or spacing), \"praise\"");
    assert!(!project.ok("score tiny.gguf-q8_0 test.jsonl").stderr.contains("unknown"));
}

#[test]
fn near_misses_of_commands_and_keys_are_pointed_to_the_right_ones() {
    let project = Project::new();
    project.run("train").exits(2).says("run `toolkit phase train`");
    project.run("status --set models.tiny.epochs=5").exits(2).says("did you mean `train.epochs`?");
    project.edit_recipe("[models.tiny]", "[models.intent]");
    project.ok("status --only intent").says("takes the task with all of its models");
}
