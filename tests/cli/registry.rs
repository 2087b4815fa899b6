//! Signed evidence, channels, the ledger, `gc`, and artifacts measured against each other.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows};

/// `tiny` is good in two exports, and `weak.onnx-int8` has barely been trained.
pub fn staged() -> Project {
    let project = Project::new();
    let weak = "[models.weak]\ntask = 'intent'\nbase = '../base'\nlayers = [0, 2]\nexports = ['onnx-int8']\n\
        train = { epochs = 1, learning_rate = 1e-7, device = 'cpu' }\ngates = { drop = { max = 1 }, accuracy = { min = 0 } }\n[measure]";
    project.edit_recipe("[measure]", weak);
    project.ok("phase all");
    project
}

fn shown(project: &Project, reference: &str, key: &str) -> Value {
    project.ok(&format!("show {reference}")).json()[key].take()
}

pub fn bundle_of(project: &Project, reference: &str) -> PathBuf {
    shown(project, reference, "path").as_str().unwrap().into()
}

#[test]
fn one_changed_byte_in_any_file_fails_verify_and_promote_even_with_force() {
    let project = staged();
    let bundle = bundle_of(&project, "tiny.gguf-q8_0");
    let key = fs::metadata(project.path("config/toolkit/signing.pem")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    let files: Vec<PathBuf> = fs::read_dir(&bundle).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 10);
    for file in files {
        let whole = fs::read(&file).unwrap();
        let changed = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
        for damaged in [changed(0), changed(whole.len() / 2), whole[..whole.len() - 1].to_vec()] {
            fs::write(&file, damaged).unwrap();
            project.run("verify tiny.gguf-q8_0").exits(1);
            project.run("promote tiny.gguf-q8_0 --to live --force").exits(1);
        }
        fs::write(&file, whole).unwrap();
    }
    project.ok("verify tiny.gguf-q8_0");
    fs::write(bundle.join("model.safetensors"), "").unwrap();
    project.run("verify tiny.gguf-q8_0").exits(1).says("not part of the bundle");
    assert!(!project.path("artifacts/channels/intent/live").exists());
}

#[test]
fn only_a_key_that_the_user_owns_or_names_is_trusted() {
    let project = staged();
    let other = Project::empty();
    let bundle = bundle_of(&project, "tiny.onnx-int8").display().to_string();
    let key = project.path("config/toolkit/signing.pub.pem").display().to_string();
    other.run(&format!("verify {bundle}")).exits(1).says("--key");
    other.run(&format!("verify {bundle} --key {bundle}/README.md")).exits(2).says("is not such a key");
    other.ok(&format!("promote {bundle} --to live --key {key}"));
    assert_eq!(other.feed("predict intent:live", "my rug slow\n").exits(0).json()["label"], "late");
}

#[test]
fn a_channel_refuses_a_worse_challenger_and_rolls_back_step_by_step() {
    let project = staged();
    let holder = || read_json(project.path("artifacts/channels/intent/live/manifest.json"))["name"].take();
    project.run("rollback intent:live").exits(2).says("there is no channel");
    project.run("promote tiny.onnx-int8 --to ../x").exits(2);
    project.ok("promote tiny.onnx-int8 --to live");
    project.run("promote weak.onnx-int8 --to live").exits(1).says("significantly worse");
    // With other test rows, the evidence alone cannot say, so both are run.
    project.write("test.jsonl", jsonl(&rows(400..440)));
    project.ok("phase all --only weak");
    project.run("promote weak.onnx-int8 --to live").exits(1).says("in 40 rows");
    project.ok("promote tiny.gguf-q8_0 --to live");
    project.ok("promote weak.onnx-int8 --to live --force");
    assert_eq!(holder(), "weak.onnx-int8");
    assert_eq!(shown(&project, "intent:live", "channels"), json!(["live"]));
    assert_eq!(shown(&project, "tiny.onnx-int8", "status"), "inactive");
    let events = project.ok("ledger").json();
    let last = events.as_array().unwrap().last().unwrap();
    assert_eq!(last["forced"], true);
    assert!(last["reason"].as_str().unwrap().contains("worse"));
    assert!(last["user"].is_string());

    let ledger = fs::read(project.path("artifacts/ledger.jsonl")).unwrap();
    project.write("artifacts/ledger.jsonl", &ledger[..ledger.len() - 9]);
    for earlier in ["tiny.gguf-q8_0", "tiny.onnx-int8"] {
        project.ok("rollback intent:live");
        assert_eq!(holder(), earlier);
    }
    project.run("rollback intent:live").exits(2).says("no earlier version");
    let events = project.ok("ledger").says("this line is damaged").stdout;
    assert_eq!(events.matches("\"rollback\"").count(), 2);
}

#[test]
fn two_promotions_at_once_leave_one_whole_winner() {
    let project = &staged();
    std::thread::scope(|scope| {
        for name in ["tiny.onnx-int8", "tiny.gguf-q8_0"] {
            scope.spawn(move || project.ok(&format!("promote {name} --to live")));
        }
    });
    let events = project.ok("ledger").json();
    let winner = project.ok("verify intent:live").json();
    let [.., first, second] = &events.as_array().unwrap()[..] else { panic!("too few events: {events}") };
    assert_eq!(second["previous"], first["artifact"]);
    assert!(second["artifact"].as_str().unwrap().starts_with(winner["name"].as_str().unwrap()));
}

#[test]
fn gc_never_touches_what_is_deployed_protected_or_next_in_a_rollback() {
    let project = staged();
    project.ok("promote weak.onnx-int8 --to live");
    project.ok("promote tiny.onnx-int8 --to live");
    project.ok("protect tiny.gguf-q8_0");
    project.run("retire tiny.onnx-int8").exits(2).says("deployed");
    project.run("retire tiny.gguf-q8_0").exits(2).says("protected");
    project.ok("retire weak.onnx-int8");
    project.ok("phase train --set models.tiny.train.seed=1");
    project.ok("phase all");
    let found = project.ok("gc").json();
    assert_eq!(found["retired"], json!([]));
    assert_eq!(found["torn_down"], json!([]));
    assert_eq!(found["old_work"].as_array().unwrap().len(), 1);
    assert!(project.ok("phase all").with_outcome("ran").is_empty());

    project.ok("promote tiny.gguf-q8_0 --to live");
    let planned = project.ok("gc --dry-run").json();
    assert!(planned["torn_down"][0].as_str().unwrap().starts_with("weak"));
    project.ok("verify weak.onnx-int8");
    project.ok("gc");
    assert_eq!(shown(&project, "weak.onnx-int8", "status"), "torn down");
    project.run("predict weak.onnx-int8").exits(2).says("torn down");
    project.ok("rollback intent:live");
}

#[test]
fn gc_retires_what_another_version_outdoes() {
    let project = staged();
    // A deeper copy of the weak model is surely the slower, which the policy requires.
    project.ok("phase all --set models.weak={layers=[0,1,2],vocabulary='full'} --set models.tiny.layers=[0]");
    let weak = shown(&project, "weak.onnx-int8", "digest");
    let retired = project.ok("gc").json()["retired"].to_string();
    assert!(retired.contains(&weak.as_str().unwrap()[..16]), "{retired}");
    assert!(!retired.contains("\"artifact\":\"tiny.gguf"), "{retired}");
}

#[test]
fn compare_score_profile_and_the_leaderboard_agree_with_the_evidence() {
    let project = staged();
    let accuracy = |name: &str| number(&shown(&project, name, "metrics")["accuracy"]);
    let comparison = project.ok("compare tiny.onnx-int8 weak.onnx-int8").json();
    let net_wins = number(&comparison["wins"]) - number(&comparison["losses"]);
    let lead = accuracy("tiny.onnx-int8") - accuracy("weak.onnx-int8");
    assert_eq!(net_wins, (lead * 30.0).round());
    assert!(number(&comparison["p"]) < 0.05);
    let flipped = comparison["flipped"].as_array().unwrap();
    assert_eq!(flipped.len() as f64, 30.0 - number(&comparison["ties"]));

    let listed = project.ok("list").json();
    assert_eq!(listed[2]["name"], "weak.onnx-int8");
    assert!(number(&listed[2]["rating"]) + 200.0 < number(&listed[0]["rating"]));

    let scored = project.ok("score weak.onnx-int8 test.jsonl").json();
    assert_eq!(scored["metrics"]["accuracy"], accuracy("weak.onnx-int8"));

    let profile = project.ok("profile tiny.gguf-q8_0 --concurrency 1,3 --budget 0.000001").json();
    assert_eq!(profile["levels"][1]["concurrency"], 3);
    assert_eq!(profile["levels"][1]["requests"], 30);
    assert_eq!(profile["loaded_failures"], 0);
    assert!(number(&profile["throughput"]) > 0.0);
    assert!(profile["throughput_in_budget"].is_null());
}

#[test]
fn further_sets_and_load_are_gated_and_a_private_task_leaves_its_texts_out() {
    let project = Project::new();
    let mut safety = rows(500..503);
    safety.push(json!({"text": "my lamp slow", "label": "refund"}));
    project.write("safety.jsonl", jsonl(&safety));
    project.edit_recipe(
        "[models.tiny]",
        "sets.safety = { file = '../safety.jsonl', gates = { accuracy = { min = 1 } } }\n[models.tiny]",
    );
    project
        .run("phase all --set tasks.intent.gates.throughput.min=1e9")
        .exits(1)
        .says("safety.accuracy is 0.75, min 1")
        .says("throughput is");
    project.edit_recipe("min = 1", "min = 0");
    project.edit_recipe("learning_rate = 4e-3", "learning_rate = 1e-7");
    project.edit_recipe("\"gguf-q8_0\"", "\"gguf-q4_k_m\"");
    project.edit_recipe(
        "[measure]",
        "decoding = 'free'\ngates = { drop = { max = 1 }, failures = { max = 99 }, accuracy = { min = 0 } }\n[measure]",
    );
    for private in [false, true] {
        project.ok(&format!("phase all --only *gguf* --set tasks.intent.private={private}"));
        let evidence = shown(&project, "tiny.gguf-q4_k_m", "evidence");
        assert!(evidence["sets"]["safety"]["standard_error"].is_number());
        assert_eq!(evidence["requests"].as_array().unwrap().len(), 20);
        let drifted = &evidence["drift"]["rows"][0];
        assert!(drifted["first_difference"].is_number());
        assert_eq!(drifted["text"].is_null(), private);
    }
}

#[test]
fn gc_keeps_the_last_good_result_of_a_step_that_then_failed_and_what_is_staged_again_lives() {
    let project = Project::new();
    project.ok("phase all");
    project.run("phase train --set models.tiny.layers=99").exits(2);
    project.ok("retire tiny.onnx-int8");
    project.ok("gc");
    assert_eq!(project.ok("phase all").with_outcome("ran"), ["stage tiny.onnx-int8"]);
    assert_eq!(shown(&project, "tiny.onnx-int8", "status"), "staged");
}

#[test]
fn evidence_is_neither_signed_after_an_edit_nor_replaced_by_an_older_copy() {
    let project = Project::new();
    project.ok("phase all --only *int8");
    let earlier = || shown(&project, "tiny.onnx-int8", "evidence")["earlier"].as_array().map_or(0, Vec::len);
    let bundle = bundle_of(&project, "tiny.onnx-int8");
    let copied = Command::new("cp").arg("-R").arg(&bundle).arg(project.path("copy")).status().unwrap();
    assert!(copied.success());
    project.ok("phase stage --only *int8 --force");
    project.ok("promote ./copy --to live");
    assert_eq!(earlier(), 1);

    let edited = fs::read_to_string(bundle.join("evidence.json")).unwrap() + " ";
    fs::write(bundle.join("evidence.json"), &edited).unwrap();
    project.ok("phase all --only *int8").says("does not verify");
    assert_eq!(earlier(), 0);
    assert_eq!(fs::read_to_string(bundle.with_extension("unverified.json")).unwrap(), edited);
}

#[test]
fn a_promotion_waits_for_no_run_and_one_that_fails_is_not_in_the_ledger() {
    let project = staged();
    project.ok("promote weak.onnx-int8 --to live");
    project.write("test.jsonl", jsonl(&rows(400..440)));
    project.ok("phase all --only tiny");
    project.write("test.jsonl", jsonl(&rows(500..540)));
    let run = fs::File::open(project.path("artifacts/lock")).unwrap();
    run.lock().unwrap();
    project.ok("promote tiny.onnx-int8 --to live");

    let ledger = project.ok("ledger").stdout;
    project.write("artifacts/channels/intent/.live.history", "[");
    project.run("promote tiny.gguf-q8_0 --to live --force").exits(2);
    assert_eq!(project.ok("ledger").stdout, ledger);
}
