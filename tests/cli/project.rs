//! A scratch project with a recipe, rows and a base, and the binary run in it.

use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use rand::prelude::*;
use serde_json::{Value, json};
use toolkit_runtime::digest::Digest;

use crate::checkpoint::Checkpoint;

pub const RECIPE: &str = r#"version = 1

[tasks.intent]
kind = "classify"
train = "../train.jsonl"
test = "../test.jsonl"

[models.tiny]
task = "intent"
base = "../base"
layers = [0, 2]
exports = ["onnx-int8", "gguf-q8_0"]
train = { epochs = 5, learning_rate = 4e-3, batch_size = 16, device = "cpu" }

[measure]
requests = 20
"#;

/// Distinct for distinct `numbers`. A cue word tells the label.
pub fn rows(numbers: std::ops::Range<u64>) -> Vec<Value> {
    numbers.map(row).collect()
}

fn row(number: u64) -> Value {
    let classes =
        [("refund", ["refund", "money"]), ("late", ["late", "slow"]), ("late broken", ["cracked", "faulty"])];
    let (label, cues) = classes[number as usize % 3];
    let mut random = StdRng::seed_from_u64(number);
    let mut pick = |words: &[&'static str]| *words.choose(&mut random).unwrap();
    let cue = pick(&cues);
    let item = pick(&["lamp", "rug", "desk"]);
    let city = pick(&["Oslo", "Lima", "Rome"]);
    if number.is_multiple_of(4) {
        return json!({"text": format!("please {cue} parcel {number}"), "label": label, "fields": {}});
    }
    let text = format!("my {item} from {city} {cue} {number}");
    json!({"text": text, "label": label, "fields": {"item": item, "city": city}})
}

/// The row with its fields as spans, after a start whose code points, UTF-16 units and bytes all differ in number.
pub fn with_spans(row: Value) -> Value {
    let text = format!("é🙂 {}", row["text"].as_str().unwrap());
    let mut spans = Vec::new();
    for (label, value) in row["fields"].as_object().unwrap() {
        let value = value.as_str().unwrap();
        let before = &text[..text.find(value).unwrap()];
        let start = before.chars().count();
        spans.push(json!({"start": start, "end": start + value.len(), "label": label}));
    }
    json!({"spans": spans, "text": text})
}

/// The row with none, one or two labels.
pub fn with_several_labels(row: Value) -> Value {
    let labels = row["label"].as_str().unwrap().split(' ').filter(|label| *label != "refund");
    json!({"text": row["text"], "labels": labels.collect::<Vec<_>>()})
}

/// As a labelled row has them.
pub fn without_scores(spans: &Value) -> Value {
    let bare = |span: &Value| json!({"start": span["start"], "end": span["end"], "label": span["label"]});
    spans.as_array().unwrap().iter().map(bare).collect()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

pub fn signal(process: u32, name: &str) {
    let status = Command::new("sh").args(["-c", "kill -s $0 $1", name, &process.to_string()]).status();
    assert!(status.unwrap().success());
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    Digest::of(bytes).to_string()
}

pub fn read_json(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub struct Project {
    folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
}

pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn empty() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: vec![("HF_HUB_OFFLINE", "1".into())] }
    }

    pub fn new() -> Self {
        Self::on("llama")
    }

    pub fn on(family: &'static str) -> Self {
        let project = Self::empty();
        Checkpoint::of(family).write(&project.path("base"));
        project.write("recipes/default.toml", RECIPE);
        project.write("train.jsonl", jsonl(&rows(0..240)));
        project.write("test.jsonl", jsonl(&rows(300..330)));
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn reshape_rows(&self, reshape: fn(Value) -> Value) {
        for (file, numbers) in [("train.jsonl", 0..240), ("test.jsonl", 300..330)] {
            let reshaped: Vec<Value> = rows(numbers).into_iter().map(reshape).collect();
            self.write(file, jsonl(&reshaped));
        }
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(old), "{name} lacks {old}");
        self.write(name, text.replacen(old, new, 1));
    }

    pub fn edit_recipe(&self, old: &str, new: &str) {
        self.edit("recipes/default.toml", old, new);
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_toolkit"));
        command.current_dir(self.folder.path()).args(arguments.split(' '));
        if !arguments.contains("--threads") {
            command.args(["--threads", "1"]);
        }
        for name in [
            "HF_HUB_CACHE",
            "HUGGINGFACE_HUB_CACHE",
            "HF_TOKEN",
            "HF_TOKEN_PATH",
            "TRANSFORMERS_OFFLINE",
            "TOOLKIT_KEY",
            "TOOLKIT_TOKEN",
        ] {
            command.env_remove(name);
        }
        command.env("XDG_CONFIG_HOME", self.path("config"));
        command.env("HF_HOME", self.path("hf"));
        command.envs(self.env.iter().cloned());
        command
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).unwrap();
        stdin.rewind().unwrap();
        Run::of(self.command(arguments).stdin(stdin))
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.feed(arguments, "")
    }

    /// Runs a command that must succeed, with `--json`.
    pub fn ok(&self, arguments: &str) -> Run {
        self.run(&format!("{arguments} --json")).exits(0)
    }

    /// The digest of the weights that `train` gives, or has given.
    pub fn trained(&self, more: &str) -> String {
        let run = self.ok(format!("phase train {more}").trim());
        let weights = run.folder("train tiny").join("model/model.safetensors");
        sha256(fs::read(weights).unwrap())
    }
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} in:\n{}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn steps(&self) -> Vec<Value> {
        self.json()["steps"].as_array().unwrap().clone()
    }

    fn step(&self, title: &str) -> Value {
        self.steps().into_iter().find(|step| title_of(step) == title).unwrap()
    }

    /// `PHASE NAME` of each step with this outcome.
    pub fn with_outcome(&self, outcome: &str) -> Vec<String> {
        self.steps().iter().filter(|step| step["outcome"] == outcome).map(title_of).collect()
    }

    pub fn reason(&self, step: &str) -> String {
        self.step(step)["reason"].as_str().unwrap().into()
    }

    pub fn bundle(&self, step: &str) -> PathBuf {
        self.step(step)["bundle"].as_str().unwrap().into()
    }

    pub fn folder(&self, step: &str) -> PathBuf {
        self.step(step)["path"].as_str().unwrap().into()
    }
}

fn title_of(step: &Value) -> String {
    format!("{} {}", step["phase"].as_str().unwrap(), step["name"].as_str().unwrap())
}
