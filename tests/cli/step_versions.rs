//! A change to a step's result fails this test until that step's version is raised. Otherwise users' finished
//! work would stay fresh, though the code no longer gives it.
//!
//! `tests/records/PHASE.json` holds a summary of the phase's results, and the versions that gave them. When a
//! version is raised, the test writes the record anew. After a change to this file's recipe, rows or summaries,
//! remove the records to have them written.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use safetensors::SafeTensors;
use serde_json::{Map, Value, json};

use crate::project::{Project, Run, read_json, sha256};
use crate::recorded::{Tolerance, compare, project_with};
use crate::same_bytes::bundle_digests;

const RECORDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/records");
const PHASES: [&str; 7] = ["prepare", "train", "evaluate", "export", "validate", "calibrate", "stage"];

/// Training is left to its defaults, so that a change of one shows.
///
/// Trained weights differ in their last bits from one CPU to another, and so do their exports. The `kept-` models
/// are therefore not trained: every byte of their exports can be held to the record.
const RECIPE: &str = r#"version = 1

[tasks]
intent = { kind = "classify", train = "../train.csv", test = "../test.csv" }
topics = { kind = "classify", train = "../train.jsonl", test = "../test.jsonl", label = "labels" }
details = { kind = "extract", train = "../train.jsonl", test = "../test.jsonl" }

[models.trained-writer]
task = "intent"
base = "../families/llama-generate"
layers = 1
vocabulary_budget = 10
exports = ["gguf-q8_0"]
train.device = "cpu"

[models.trained-student]
task = "intent"
base = "../families/bert-label"
layers = [0]
vocabulary_budget = 10
teacher = "trained-writer"
exports = ["onnx-int8"]
train.device = "cpu"

[models.trained-topics]
task = "topics"
base = "../families/modernbert-label"
layers = [0]
exports = ["gguf-q8_0"]
train.device = "cpu"

[models.trained-tagger]
task = "details"
base = "../families/distilbert-label"
layers = [0]
exports = ["onnx-int8"]
train.device = "cpu"

# Every candidate is within this tolerance, so no last bit decides which are tried.
[models.trained-search]
task = "intent"
base = "../families/bert-label"
layers = "auto"
tolerance = 0.99
vocabulary = "full"
exports = ["gguf-q8_0"]
train = { epochs = 2, device = "cpu" }

[models.kept-writer]
task = "intent"
base = "../families/qwen3-generate"
export.onnx-int8.lane = "performance"
train = { epochs = 0, device = "cpu" }

[models.kept-classifier]
task = "intent"
base = "../families/roberta-label"
export.onnx-int8.lane = "performance"
train = { epochs = 0, device = "cpu" }

[models.kept-tagger]
task = "details"
base = "../families/modernbert-tags"
export.onnx-int8.lane = "performance"
train = { epochs = 0, device = "cpu" }

[measure]
requests = 3
"#;

/// Sums that are taken in another order differ in their last bits, and training widens the gap.
const FLOAT: Tolerance = Tolerance { absolute: 1e-4, relative: 2e-3 };
/// A last bit can move a quantized value by a whole step, and the runtimes pick their kernels by the CPU.
const QUANTIZED: Tolerance = Tolerance { absolute: 3e-2, relative: 3e-2 };

/// Keys whose values belong to the machine, the moment or the release.
const CIRCUMSTANCES: [&str; 7] = ["created", "device", "host", "rss_MiB", "runtime", "signer_key", "toolkit"];
/// How the keys of measurements end. Of those, the record keeps only whether they are null.
const MEASURED: [&str; 7] = ["_ms", "_p50", "_p95", "seconds", "tok_s", "wall_s", "size_MiB"];
/// A longer JSON text is kept as a digest and its floats.
const LONGEST_KEPT_WHOLE: usize = 700;

/// A finished step.
struct Step {
    phase: String,
    name: String,
    version: Value,
    /// By file.
    summary: Value,
}

fn short_digest(text: &str) -> String {
    sha256(text)[..16].to_owned()
}

fn rounded(float: f64) -> Value {
    json!(format!("{float:.4e}").parse::<f64>().unwrap())
}

/// The value without what varies between runs of the same code. A digest varies with the floats behind it.
fn repeatable(value: &Value) -> Value {
    match value {
        Value::Object(object) => {
            let mut kept = Map::new();
            for (key, value) in object {
                let is_measured = MEASURED.iter().any(|end| key.ends_with(end)) && key != "latency_budget_ms";
                let varies = CIRCUMSTANCES.contains(&key.as_str()) || (is_measured && !value.is_null());
                kept.insert(key.clone(), if varies { json!("varies") } else { repeatable(value) });
            }
            kept.into()
        }
        Value::Array(values) => values.iter().map(repeatable).collect(),
        Value::String(text) if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            json!("a digest")
        }
        Value::Number(number) if number.is_f64() => rounded(number.as_f64().unwrap()),
        _ => value.clone(),
    }
}

/// Moves each float to `floats`, and leaves a 0 in its place.
fn take_floats(value: &mut Value, floats: &mut Vec<Value>) {
    match value {
        Value::Object(object) => object.values_mut().for_each(|value| take_floats(value, floats)),
        Value::Array(values) => values.iter_mut().for_each(|value| take_floats(value, floats)),
        _ if value.is_f64() => floats.push(std::mem::replace(value, json!(0))),
        _ => {}
    }
}

fn summarize_json(json: &Value) -> Value {
    let mut json = repeatable(json);
    let mut without_floats = json.clone();
    let mut floats = Vec::new();
    take_floats(&mut without_floats, &mut floats);
    // The choice must not hang on the floats, whose digits vary in number.
    let text = without_floats.to_string();
    if text.len() > LONGEST_KEPT_WHOLE {
        json = json!({"all but the floats": short_digest(&text), "floats": floats});
    }
    json
}

/// Each tensor's sum of magnitudes and its norm. A plain sum can be near 0, where no relative tolerance fits.
fn summarize_weights(bytes: &[u8]) -> Value {
    let mut summary = BTreeMap::new();
    for (name, tensor) in SafeTensors::deserialize(bytes).unwrap().tensors() {
        let values = tensor.data().as_chunks().0.iter().map(|bytes| f64::from(f32::from_le_bytes(*bytes)));
        let magnitudes: f64 = values.clone().map(f64::abs).sum();
        let squares: f64 = values.map(|value| value * value).sum();
        summary.insert(name, [rounded(magnitudes), rounded(squares.sqrt())]);
    }
    json!(summary)
}

/// The wording, without the numbers, which the JSON files hold too, and the card's lines on the host and its speed.
fn summarize_text(text: &str) -> Value {
    let lines = text.lines().filter(|line| !line.starts_with("In ") && !line.contains("cold start"));
    let words = lines.flat_map(str::split_whitespace);
    let words: Vec<&str> =
        words.filter(|word| !word.contains(|letter: char| letter.is_ascii_digit())).collect();
    json!({"wording": short_digest(&words.join(" "))})
}

fn summarize_file(path: &Path) -> Value {
    let bytes = fs::read(path).unwrap();
    match path.extension().unwrap().to_str().unwrap() {
        "json" => summarize_json(&serde_json::from_slice(&bytes).unwrap()),
        "jsonl" => {
            let rows = serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>();
            summarize_json(&rows.map(Result::unwrap).collect())
        }
        "safetensors" => summarize_weights(&bytes),
        "md" | "txt" => summarize_text(str::from_utf8(&bytes).unwrap()),
        _ => json!({"bytes": bytes.len()}),
    }
}

fn summarize_files<'a>(folder: &Path, files: impl IntoIterator<Item = &'a str>) -> Value {
    files.into_iter().map(|file| (file, summarize_file(&folder.join(file)))).collect()
}

/// `report` is one of the steps that `phase --json` prints.
fn read_step(report: &Value) -> Step {
    let phase = report["phase"].as_str().unwrap();
    let name = report["name"].as_str().unwrap();
    let folder = Path::new(report["path"].as_str().unwrap());
    let finished = read_json(folder.join("step.json"));
    let summary = if phase == "stage" {
        let bundle = Path::new(report["bundle"].as_str().unwrap());
        summarize_files(bundle, ["README.md", "evidence.json", "evidence.sig"])
    } else if phase == "export" && name.starts_with("kept-") {
        bundle_digests(folder)
    } else {
        summarize_files(folder, finished["files"].as_object().unwrap().keys().map(String::as_str))
    };
    let version = finished["inputs"]["the step's logic"].clone();
    assert!(version.is_u64(), "{phase} {name} has no version");
    Step { phase: phase.to_owned(), name: name.to_owned(), version, summary }
}

fn read_steps(run: &Run) -> Vec<Step> {
    run.json()["steps"].as_array().unwrap().iter().map(read_step).collect()
}

fn project() -> Project {
    let project = project_with(&["families", "v1-more/train.jsonl", "v1-more/test.jsonl"]);
    project.write("recipes/default.toml", RECIPE);
    for split in ["train", "test"] {
        let mut table = String::from("text,label\n");
        for line in fs::read_to_string(project.path(&format!("{split}.jsonl"))).unwrap().lines() {
            let row: Value = serde_json::from_str(line).unwrap();
            table += &format!("{},{}\n", row["text"], row["label"]);
        }
        project.write(&format!("{split}.csv"), table);
    }
    project
}

/// The versions of `phase` and of the phases whose results it builds on.
fn versions(phase: &str, steps: &[Step]) -> Value {
    let mut versions = Map::new();
    for earlier in PHASES {
        if phase == "calibrate" && earlier == "validate" {
            continue;
        }
        let step = steps.iter().find(|step| step.phase == earlier).unwrap();
        versions.insert(earlier.to_owned(), step.version.clone());
        if earlier == phase {
            break;
        }
    }
    versions.into()
}

/// A file's summary to a line, so that a diff shows which results changed.
fn record_text(versions: &Value, results: &Map<String, Value>) -> String {
    let lines: Vec<String> =
        results.iter().map(|(name, summary)| format!("{}:{summary}", json!(name))).collect();
    format!("{{\"versions\":{versions},\"results\":{{\n{}\n}}}}\n", lines.join(",\n"))
}

fn hold_to_record(phase: &str, steps: &[Step]) {
    let mut results = Map::new();
    for step in steps.iter().filter(|step| step.phase == phase) {
        for (file, summary) in step.summary.as_object().unwrap() {
            results.insert(format!("{}/{file}", step.name), summary.clone());
        }
    }
    let versions = versions(phase, steps);
    let path = Path::new(RECORDS).join(format!("{phase}.json"));
    let record = if path.exists() { read_json(path.clone()) } else { Value::Null };

    if record["versions"] != versions {
        assert!(
            std::env::var_os("CI").is_none(),
            "tests/records/{phase}.json is not of the versions {versions}: run the tests, and commit that record"
        );
        fs::create_dir_all(RECORDS).unwrap();
        fs::write(path, record_text(&versions, &results)).unwrap();
        return;
    }
    let tolerance = if ["validate", "stage"].contains(&phase) { QUANTIZED } else { FLOAT };
    if let Err(difference) = compare(phase, &results.into(), &record["results"], tolerance) {
        panic!("{difference}\nIf `{phase}` is meant to give this result, raise its VERSION under src/phase.");
    }
}

#[test]
fn a_step_gives_the_same_result_until_its_version_is_raised() {
    let project = project();
    let mut steps = read_steps(&project.ok("phase all --only trained-*"));
    let kept = read_steps(&project.ok("phase export --only kept-*"));
    steps.extend(kept.into_iter().filter(|step| step.phase == "export"));
    // In order, so that a failure names the first phase that changed and not one that only follows from it.
    for phase in PHASES {
        hold_to_record(phase, &steps);
    }
}
