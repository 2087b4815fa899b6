//! The label and spans heads, and checkpoints that are trained already.

use std::path::Path;

use serde_json::{Value, json};

use crate::project::{
    Project, jsonl, number, read_json, rows, with_several_labels, with_spans, without_scores,
};

#[test]
fn an_encoder_gets_a_label_head_with_calibrated_scores_and_can_abstain() {
    let project = Project::on("bert");
    let balanced = "--set models.tiny.train.class_weights=balanced";
    let gates = "--set tasks.intent.gates={accuracy={min=0.9},ece={max=0.15}}";
    project.ok(&format!("phase all {gates} {balanced}")).says("head label");
    for name in ["tiny.onnx-int8", "tiny.gguf-q8_0"] {
        let shown = project.ok(&format!("show {name}")).json();
        let benchmark = &shown["calibration"];
        assert!(benchmark["tok_s"].is_null());
        assert_eq!(benchmark["ttft_p50"], benchmark["latency_p50"]);
        let bundle = Path::new(shown["path"].as_str().unwrap());
        let manifest = read_json(bundle.join("manifest.json"));
        assert!(manifest["temperature"].is_number());
        assert_eq!(manifest["separate_head"]["file"].is_string(), name.contains("gguf"));
        let answer =
            project.feed(&format!("predict {name} --top 5"), "my rug from Oslo slow 7\n").exits(0).json();
        let total: f64 = answer["top"].as_array().unwrap().iter().map(|one| number(&one["score"])).sum();
        assert_eq!(answer["label"], "late");
        assert_eq!(answer["top"][0]["score"], answer["score"]);
        assert!((total - 1.0).abs() < 1e-9);
    }
    let answers = project.ok("predict tiny.gguf-q8_0 test.jsonl").lines();
    let mut scores: Vec<f64> = answers.iter().map(|answer| number(&answer["score"])).collect();
    scores.sort_by(f64::total_cmp);
    let threshold = scores[10];
    let run =
        project.ok(&format!("phase all --only *gguf* {balanced} --set models.tiny.abstain={threshold}"));
    assert!(run.with_outcome("fresh").contains(&"train tiny".into()));
    let metrics = project.ok("show tiny.gguf-q8_0").json()["metrics"].take();
    assert_eq!(metrics["malformed"], 0);
    assert_eq!(metrics["coverage"], 20.0 / 30.0);
    assert!(number(&metrics["accuracy"]) <= 20.0 / 30.0);
    assert!(number(&metrics["covered_accuracy"]) >= 0.9);
    let answers = project.ok("predict tiny.gguf-q8_0 test.jsonl").lines();
    let abstentions = answers.iter().filter(|answer| answer["label"].is_null()).count();
    assert_eq!(abstentions, 10);
}

#[test]
fn a_sentence_transformers_base_is_pooled_as_its_files_say_unless_transformers_must_load_it() {
    let project = Project::on("bert");
    let modules = json!([{"path": "", "type": "m.Transformer"}, {"path": "1_Pooling", "type": "m.Pooling"}]);
    project.write("base/modules.json", modules.to_string());
    project.write("base/1_Pooling/config.json", json!({"pooling_mode_mean_tokens": true}).to_string());
    let pooling = |more: &str| {
        let run = project.ok(&format!("phase all --set tasks.intent.gates.agreement.min=0.95{more}"));
        read_json(run.folder("train tiny").join("model/config.json"))["classifier_pooling"].take()
    };
    assert_eq!(pooling(""), "mean");
    assert!(pooling(" --set models.tiny.pooling=first").is_null());
    assert!(pooling(" --set models.tiny.exports=['safetensors']").is_null());
    project
        .run("phase all --set models.tiny={pooling='mean',exports=['safetensors']}")
        .exits(2)
        .says("cannot pool");
}

#[test]
fn several_labels_get_thresholds_on_an_encoder_and_on_a_decoder() {
    for family in ["modernbert", "qwen3"] {
        let project = Project::on(family);
        project.reshape_rows(with_several_labels);
        project.ok("phase all --set tasks.intent.gates.micro_f1.min=0.9 --set models.tiny.head=label");
        let answers = project.feed("predict tiny.onnx-int8", jsonl(&rows(300..303))).lines();
        let labels: Value = answers.iter().map(|answer| answer["labels"].clone()).collect();
        assert_eq!(labels, json!([[], ["late"], ["broken", "late"]]));
    }
}

fn repeated(row: &Value, times: usize) -> Value {
    let text = format!("{} ", row["text"].as_str().unwrap());
    let mut spans = Vec::new();
    for time in 0..times {
        let shift = (time * text.chars().count()) as u64;
        for span in row["spans"].as_array().unwrap() {
            let start = span["start"].as_u64().unwrap() + shift;
            let end = span["end"].as_u64().unwrap() + shift;
            spans.push(json!({"start": start, "end": end, "label": span["label"]}));
        }
    }
    json!({"text": text.repeat(times), "spans": spans})
}

#[test]
fn spans_have_exact_offsets_in_a_text_of_many_windows() {
    for family in ["roberta", "distilbert", "llama"] {
        let project = Project::on(family);
        project.reshape_rows(|row| repeated(&with_spans(row), 3));
        project.edit_recipe("classify", "extract");
        project.ok(
            "phase all --set tasks.intent.gates.micro_f1.min=0.95 --set models.tiny={head='spans',max_length=12}",
        );
        let shown = project.ok("show tiny.onnx-int8").json();
        let rule = shown["evidence"]["rule"].as_str().unwrap();
        assert!(rule.contains("(start, end, label)"));
        let long = repeated(&with_spans(rows(301..302).remove(0)), 40);
        let input = jsonl(&[long.clone(), json!({"text": ""})]);
        for name in ["tiny.onnx-int8", "tiny.gguf-q8_0"] {
            let answers = project.feed(&format!("predict {name}"), &input).exits(0).lines();
            assert_eq!(without_scores(&answers[0]["spans"]), long["spans"], "{family}");
            assert_eq!(answers[1]["fields"], json!({}));
            assert_eq!(answers[1]["spans"], json!([]));
        }
    }
}

/// Trains the model, and makes it the recipe's base with `epochs = 0`. Returns its `config.json`.
fn take_as_checkpoint(project: &Project) -> String {
    let model = project.ok("phase train").folder("train tiny").join("model");
    std::fs::rename(model, project.path("tuned")).unwrap();
    project.edit_recipe("base = \"../base\"\nlayers = [0, 2]", "base = '../tuned'");
    project.edit_recipe("epochs = 5", "epochs = 0");
    std::fs::read_to_string(project.path("tuned/config.json")).unwrap()
}

#[test]
fn a_trained_checkpoint_is_taken_as_it_is() {
    for (kind, theirs) in [("classify", "refund"), ("extract", "city")] {
        let project = Project::on("bert");
        project.edit_recipe("classify", kind);
        let weights = project.trained("");
        let config = take_as_checkpoint(&project);
        project.write("tuned/config.json", config.replace(theirs, "OTHER").replace("late", "LATE"));
        let renamed = format!("--set models.tiny.labels.OTHER={theirs}");
        assert_eq!(project.trained(&renamed), weights);
        project.ok(&format!("phase all {renamed} --set tasks.intent.gates.macro_f1.min=0.9"));
        project.write(
            "tuned/config.json",
            config.replace(theirs, "x").replace("late", "y").replace("item", "z"),
        );
        project.run("phase all").exits(2).says("the checkpoint's labels are");
    }
}

#[test]
fn a_checkpoint_that_opens_spans_with_an_inside_tag_is_read_as_iob1() {
    let project = Project::on("bert");
    project.edit_recipe("classify", "extract");
    let config = take_as_checkpoint(&project);
    project.write("tuned/config.json", config.replace("B-", "X-").replace("I-", "B-").replace("X-", "I-"));
    let run = project.ok("phase all --set tasks.intent.gates.micro_f1.min=0.9");
    let task = read_json(run.folder("train tiny").join("model/task.json"));
    assert_eq!(task["inside_opens"], true);
}

#[test]
fn an_encoder_can_neither_generate_nor_mark_what_is_not_in_the_text() {
    let project = Project::on("bert");
    project.run("phase all --set models.tiny.head=generate").exits(2).says("bert is an encoder");
    project.reshape_rows(
        |row| json!({"text": row["text"], "fields": {"mood": format!("calm {}", row["text"])}}),
    );
    project
        .run("phase all --set tasks.intent.kind=extract")
        .exits(2)
        .says("of `mood` does not stand in the text");
}

#[test]
fn abstain_is_refused_for_several_labels_even_when_the_model_is_trained() {
    let project = Project::on("bert");
    project.reshape_rows(with_several_labels);
    project.ok("phase train");
    project
        .run("phase all --set models.tiny.abstain=0.5")
        .exits(2)
        .says("several labels a row cannot abstain");
}
