//! A staged version as the base of the next, and what a trimmed vocabulary costs.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, number, read_json, rows};

const NEXT: &str = "[models.next]\ntask = 'intent'\nbase = 'intent:live'\nexports = ['onnx-int8']\n\
    train = { epochs = 4, learning_rate = 2e-3, batch_size = 16, device = 'cpu' }\n[measure]";

/// Every third row is one of the label `refund`, without which the word is trimmed away.
fn without_refunds(numbers: std::ops::Range<u64>) -> Vec<Value> {
    rows(numbers).into_iter().filter(|row| row["label"] != "refund").collect()
}

#[test]
fn a_staged_version_gains_a_label_and_the_tokens_for_it() {
    for (family, export) in [("bert", "onnx-int8"), ("roberta", "gguf-q8_0"), ("llama", "gguf-q8_0")] {
        let project = Project::on(family);
        project.write("train.jsonl", jsonl(&without_refunds(0..240)));
        project.edit_recipe("layers =", "vocabulary_budget = 0\nlayers =");
        project.edit_recipe("epochs = 5", "epochs = 15");
        project.ok("phase all --set tasks.intent.gates.accuracy.min=0.6");
        project.ok(&format!("promote tiny.{export} --to live"));

        project.write("train.jsonl", jsonl(&rows(0..240)));
        project.edit_recipe("[measure]", NEXT);
        let run = project.ok("phase all --only next --set tasks.intent.gates.accuracy.min=0.95");
        assert!(run.stderr.contains("gets back") && !run.stderr.contains("gets back 0 "), "{}", run.stderr);
        let trained = run.folder("train next");
        let tokenizer = std::fs::read_to_string(trained.join("model/tokenizer.json")).unwrap();
        assert!(tokenizer.contains("refund\""), "{family}");
        let origin = read_json(trained.join("origin.json"));
        assert_eq!((&origin["base"], &origin["layers"]), (&json!("base"), &json!([0, 2])));

        // Once it holds the channel, it does not become its own base.
        project.ok("promote next.onnx-int8 --to live");
        // Nor is its base torn down, once no rollback leads there.
        let other = if export == "onnx-int8" { "gguf-q8_0" } else { "onnx-int8" };
        project.ok(&format!("promote tiny.{other} --to live --force"));
        project.ok("promote next.onnx-int8 --to live --force");
        project.ok(&format!("retire tiny.{export}"));
        project.ok("gc");
        assert!(project.ok("phase train --only next").with_outcome("ran").is_empty());
    }
}

#[test]
fn every_export_that_can_be_read_back_keeps_what_its_head_has_learnt() {
    for (family, kind) in [("bert", "classify"), ("modernbert", "extract"), ("llama3", "classify")] {
        let project = Project::on(family);
        let exports = ["onnx-int8", "onnx-f32", "gguf-q8_0", "gguf-f16", "safetensors"];
        project.edit_recipe("classify", kind);
        project.edit_recipe("[\"onnx-int8\", \"gguf-q8_0\"]", &format!("{exports:?}"));
        project.ok("phase all");
        project.edit_recipe("[measure]", &NEXT.replace("epochs = 4", "epochs = 0"));
        for export in exports {
            let run = project.ok(&format!("phase train --only next --set models.next.base=tiny.{export}"));
            let report = read_json(run.folder("train next").join("report.json"));
            assert_eq!(report["validation"], 1.0, "{family} from {export}");
        }
    }
}

#[test]
fn labels_that_the_new_rows_lack_are_kept_and_a_base_that_cannot_be_used_says_why() {
    let project = Project::on("mistral");
    project.edit_recipe("\"onnx-int8\", \"gguf-q8_0\"]", "'onnx-int8', 'gguf-q4_k_m']\nhead = 'label'");
    project.ok("phase all");
    project.write("train.jsonl", jsonl(&without_refunds(0..240)));
    project.edit_recipe("[measure]", NEXT);
    let from =
        |base: &str| project.run(&format!("phase train --json --only next --set models.next.base={base}"));
    let run = from("tiny.onnx-int8").exits(0).says("no row has [\"refund\"]");
    let head = read_json(run.folder("train next").join("model/task.json"));
    assert_eq!(head["labels"], json!(["late", "late broken", "refund"]));
    from("tiny.gguf-q4_k_m").exits(2).says("name another export");
    from("tinny.onnx-int8").exits(2).says("is not staged").says("tiny.onnx-int8");
    from("intent:live").exits(2).says("there is no channel");
}

#[test]
fn the_evidence_tells_how_many_judged_rows_trimming_changes() {
    let project = Project::on("bert");
    project.write("train.jsonl", jsonl(&without_refunds(0..240)));
    project.edit_recipe("layers =", "vocabulary_budget = 0\nlayers =");
    let trimming = |more: &str| {
        project
            .ok(&format!("phase all --only tiny.onnx-int8 --set tasks.intent.gates.accuracy.min=0.6{more}"));
        project.ok("show tiny.onnx-int8").json()["evidence"]["trimming"].take()
    };
    let trimmed = trimming("");
    assert_eq!(trimmed["rows"], 30);
    assert!((number(&trimmed["changed"]) - 1.0 / 3.0).abs() < 1e-9, "{trimmed}");
    assert!(trimming(" --set models.tiny.vocabulary=full").is_null());
    assert_eq!(trimming(" --set models.tiny={languages=['en','de'],vocabulary_budget=1000}")["changed"], 0.0);
    project.run("phase all --set models.tiny.languages=['german']").exits(2).says("ISO 639-1");
}
