//! From rows to staged bundles, and what can be done with those.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows, sha256, with_several_labels, with_spans};

pub const EVERY_EXPORT: [&str; 7] =
    ["onnx-int8", "onnx-f32", "gguf-q8_0", "gguf-f16", "gguf-bf16", "gguf-q4_k_m", "safetensors"];

pub fn with_every_export(project: &Project) {
    project.edit_recipe(r#"["onnx-int8", "gguf-q8_0"]"#, &json!(EVERY_EXPORT).to_string());
}

#[test]
fn a_classifier_is_staged_in_every_export_and_answers_as_its_evidence_says() {
    let project = Project::new();
    with_every_export(&project);
    let run = project.ok("phase all").says("on cpu");
    assert_eq!(run.with_outcome("ran").len(), 3 + 4 * 7);
    let log = fs::read_to_string(project.path("artifacts/toolkit.log")).unwrap();
    assert!(
        log == run.stderr && log.lines().all(|line| line[..20].parse::<jiff::Timestamp>().is_ok()),
        "{log}"
    );

    let (listed, test) = (project.ok("list").json(), rows(300..330));
    assert_eq!(listed.as_array().unwrap().len(), 7);
    for entry in listed.as_array().unwrap() {
        let (name, metrics) = (entry["name"].as_str().unwrap(), &entry["metrics"]);
        assert!(
            number(&metrics["accuracy"]) >= 0.9 && number(&metrics["variants"]["chat"]["accuracy"]) >= 0.9,
            "{entry}"
        );
        assert_eq!(
            (&metrics["rows"], &metrics["malformed"], &entry["status"]),
            (&json!(30), &json!(0), &json!("staged"))
        );

        let answers = project.ok(&format!("predict {name} test.jsonl")).lines();
        let right = answers.iter().zip(&test).filter(|(answer, row)| answer["label"] == row["label"]).count();
        assert_eq!(right as f64 / 30.0, number(&metrics["accuracy"]));
        assert!(answers.iter().all(|answer| (0.25..=1.0).contains(&number(&answer["score"]))));

        let mut shown =
            project.ok(&format!("show {name}@{}", &entry["digest"].as_str().unwrap()[..5])).json();
        let evidence = shown.as_object_mut().unwrap().remove("evidence").unwrap();
        let bundle = PathBuf::from(entry["path"].as_str().unwrap());
        let digest = |file: &str| json!(sha256(fs::read(bundle.join(file)).unwrap()));
        assert!(
            shown == *entry && bundle.is_absolute() && evidence == read_json(bundle.join("evidence.json"))
        );
        assert_eq!(
            (&entry["digest"], &evidence["card_sha256"]),
            (&digest("manifest.json"), &digest("README.md"))
        );
        let manifest = read_json(bundle.join("manifest.json"));
        assert!(manifest["files"].as_object().unwrap().iter().all(|(file, hash)| digest(file) == *hash));
        assert!(
            number(&metrics["variants"]["chat-free"]["accuracy"]) >= 0.9
                && fs::read_to_string(bundle.join("README.md"))
                    .unwrap()
                    .contains(r#"root ::= "late" | "late broken""#)
        );
        assert_eq!(manifest["labels"], json!(["late", "late broken", "refund"]));
    }
    assert!(
        project.run("list").stdout.contains("tiny.gguf-f16")
            && project.run("show tiny.gguf-f16").stdout.contains("late broken")
    );
}

#[test]
fn an_extractor_learns_from_spans_and_copies_only_from_its_input() {
    let project = Project::new();
    project.write("train.jsonl", jsonl(&rows(0..240).into_iter().map(with_spans).collect::<Vec<_>>()));
    project.edit_recipe("classify", "extract");
    project.edit_recipe("epochs = 5", "epochs = 10");
    project.ok("phase all --set tasks.intent.gates.micro_f1.min=0.8");
    for name in ["tiny.onnx-int8", "tiny.gguf-q8_0"] {
        let (known, odd) = (with_spans(rows(301..302).remove(0)), "\"Zoë\" \\ <|im_end|>\u{4} 東京\n");
        let answers = project.feed(
            &format!("predict {name}"),
            jsonl(&[known.clone(), json!({"text": odd}), json!({"text": ""})]),
        );
        let answers = answers.exits(0).lines();
        assert_eq!((&answers[0]["spans"], &answers[2]["fields"]), (&known["spans"], &json!({})));
        assert!(
            answers[1]["fields"]
                .as_object()
                .unwrap()
                .values()
                .all(|value| odd.contains(value.as_str().unwrap()))
        );
    }
}

#[test]
fn rows_with_several_labels_are_scored_by_micro_f1() {
    let project = Project::new();
    project.reshape_rows(with_several_labels);
    project.ok(
        "phase all --only *gguf* --set tasks.intent.gates.micro_f1.min=0.9 --set models.tiny.train.epochs=10",
    );
    let answers = project.feed("predict tiny.gguf-q8_0", jsonl(&rows(300..303))).lines();
    assert_eq!(
        answers.iter().map(|answer| answer["labels"].clone()).collect::<Value>(),
        json!([[], ["late"], ["broken", "late"]])
    );
    assert!(number(&answers[2]["scores"]["broken"]) > 0.3);
}

#[test]
fn a_failed_gate_shows_its_figure_and_limit_and_stops_only_its_artifact() {
    let project = Project::new();
    let gates = "[tasks.intent.gates]\nrows = { min = 99 }\n[models.tiny.gates]\nrows = { min = 31 }\n\
        [models.tiny.export.gguf-q8_0.gates]\nrows = { min = 30 }\n[measure]";
    project.edit_recipe("[measure]", gates);
    let run =
        project.run("phase all --json").exits(1).says("rows (raw) is 30, min 31; rows (chat) is 30, min 31");
    assert_eq!(run.with_outcome("failed"), ["stage tiny.onnx-int8"]);
    assert_eq!(
        project.ok("list").json().as_array().unwrap().iter().map(|entry| &entry["name"]).collect::<Vec<_>>(),
        ["tiny.gguf-q8_0"]
    );
    assert!(project.ok("status").reason("stage tiny.onnx-int8").contains("is 30, min 31"));
    project.run("predict tiny.onnx-int8").exits(2).says("is not staged");
    assert!(project.run("phase all --json").exits(1).with_outcome("ran").is_empty());
}

#[test]
fn rule_3_unknown_labels_malformed_replies_and_overlap_all_count() {
    let project = Project::new();
    let mut test = [rows(300..327), rows(1..2), rows(5..6)].concat();
    test.push(json!({"text": "my rug refund", "label": "never seen"}));
    project.write("test.jsonl", jsonl(&test));
    project.edit_recipe("test =", "validation = \"../validation.jsonl\"\ntest =");
    project.write("validation.jsonl", jsonl(&rows(400..409)));
    project
        .run("phase all --set tasks.intent.gates.overlap.max=1")
        .exits(1)
        .says("overlap (raw) is 2, max 1")
        .says("training lacks [\"never seen\"]");

    let run = project.ok("phase validate --set models.tiny.decoding=free --set models.tiny.train.epochs=0");
    let untrained = read_json(run.folder("validate tiny.onnx-int8").join("metrics.json"));
    assert_eq!(
        [&untrained["accuracy"], &untrained["malformed"], &untrained["rows"]],
        [&json!(0.0), &json!(30), &json!(30)]
    );
    assert_eq!(untrained["per_label"]["never seen"]["support"], 1);
    assert!(number(&untrained["majority"]) >= 0.3);
}

#[test]
fn rules_4_and_5_a_copied_bundle_works_alone_and_a_row_owes_nothing_to_its_neighbours() {
    let (project, elsewhere) = (Project::new(), Project::empty());
    project.ok("phase all --only tiny.onnx-int8");
    let shown = project.ok("show tiny.onnx-int8").json();
    assert!(!shown["evidence"]["host"]["cpu_features"].as_array().unwrap().is_empty());
    fs::rename(shown["path"].as_str().unwrap(), elsewhere.path("copy")).unwrap();
    drop(project);

    let mut test = rows(300..310);
    let forwards = elsewhere.feed("predict copy", jsonl(&test)).exits(0).lines();
    assert_eq!(elsewhere.feed("predict copy", jsonl(&test[4..5])).lines(), forwards[4..5]);
    test.reverse();
    assert!(elsewhere.feed("predict copy", jsonl(&test)).lines().iter().eq(forwards.iter().rev()));

    let input = "{\"id\": 7, \"text\": \"refund\"}\n{broken\n\n{\"id\": \"b\", \"txt\": \"x\"}\n".to_owned()
        + &jsonl(&[json!({"text": "late ".repeat(9999)})]);
    let mixed = elsewhere.feed("predict copy", input).exits(2).says("stdin:2").lines();
    assert_eq!(
        [&mixed[0]["id"], &mixed[2]["id"], &mixed[3]["truncated"]],
        [&json!(7), &json!("b"), &json!(true)]
    );
    assert_eq!(
        mixed.iter().map(|line| line["error"].is_string()).collect::<Vec<_>>(),
        [false, true, true, false]
    );

    elsewhere.edit("copy/tokenizer.json", "\"version\"", " \"version\"");
    elsewhere.run("predict copy").exits(1).says("tokenizer.json is missing or does not match");
    elsewhere.edit("copy/manifest.json", "late broken", "broken");
    elsewhere.run("predict copy").exits(1).says("not the one that the evidence names");
    elsewhere.edit("copy/manifest.json", "\"config.json\"", "\"../config.json\"");
    elsewhere.run("predict copy").exits(2).says("outside the bundle");
}

#[test]
fn rule_8_calibration_times_distinct_rows_in_a_worker_of_its_own() {
    let project = Project::new();
    project.edit_recipe("requests = 20", "");
    project.ok("phase all --only tiny.gguf-q8_0");
    let entry = project.ok("show tiny.gguf-q8_0").json();
    let figure = |key: &str| number(&entry["calibration"][key]);
    assert_eq!(
        (figure("requests"), figure("failures"), number(&entry["evidence"]["host"]["threads"])),
        (200.0, 0.0, 1.0)
    );
    assert!(
        0.0 < figure("ttft_p50")
            && figure("ttft_p50") <= figure("latency_p50")
            && figure("latency_p50") <= figure("latency_p95")
    );
    assert!(
        figure("tok_s") > 0.0
            && figure("cold_ms") > 0.0
            && (figure("rss_MiB") > 1.0 || !cfg!(target_os = "linux"))
    );
    let bytes: u64 = fs::read_dir(entry["path"].as_str().unwrap())
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum();
    assert!((figure("size_MiB") - bytes as f64 / 1048576.0).abs() < 0.002);

    // Each text now stands five times, and one starts the worker while five warm it up.
    project.write("train.jsonl", jsonl(&rows(0..30)).repeat(5));
    let run = project.ok("phase calibrate --only tiny.gguf-q8_0").says("distinct texts for only 54");
    assert_eq!(read_json(run.folder("calibrate tiny.gguf-q8_0").join("calibration.json"))["requests"], 54);
}

#[test]
fn init_writes_a_recipe_whose_data_prepares_and_never_overwrites() {
    let project = Project::empty();
    project.ok("init");
    let run = project.ok("phase prepare");
    assert!(run.with_outcome("ran").len() == 2 && !run.stderr.contains("also stand"), "{}", run.stderr);
    assert_eq!(project.ok("status").with_outcome("stale").len(), 2 * 2 + 4 * 4);
    assert_eq!(project.ok("init").json()["written"], json!([]));
    project.write("recipes/default.toml", "mine");
    project.run("init").exits(2).says("recipes/default.toml is already there");
    assert_eq!(fs::read(project.path("recipes/default.toml")).unwrap(), b"mine");

    let checks = project.ok("doctor").json()["checks"].clone();
    let ok = |name: &str| {
        checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()["ok"] == true
    };
    assert!(ok("llama.cpp") && !ok("recipe"));
}
