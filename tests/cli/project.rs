//! A scratch project with a recipe, rows and a base, and the binary run in it.

use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use rand::prelude::*;
use serde_json::{Value, json};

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
    let cues =
        [("refund", ["refund", "money"]), ("late", ["late", "slow"]), ("late broken", ["cracked", "faulty"])];
    let row = |number: u64| {
        let (mut random, (label, cues)) = (StdRng::seed_from_u64(number), cues[number as usize % 3]);
        let mut pick = |words: &[&'static str]| *words.choose(&mut random).unwrap();
        let (cue, item, city) =
            (pick(&cues), pick(&["lamp", "rug", "desk"]), pick(&["Oslo", "Lima", "Rome"]));
        if number.is_multiple_of(4) {
            return json!({"text": format!("please {cue} parcel {number}"), "label": label, "fields": {}});
        }
        json!({"text": format!("my {item} from {city} {cue} {number}"), "label": label, "fields": {"item": item, "city": city}})
    };
    numbers.map(row).collect()
}

/// The row with its fields as spans, after a start whose code points, UTF-16 units and bytes all differ in number.
pub fn with_spans(mut row: Value) -> Value {
    let (text, fields) = (format!("é🙂 {}", row["text"].as_str().unwrap()), row["fields"].take());
    let spans = fields.as_object().unwrap().iter().map(|(label, value)| {
        let start = text[..text.find(value.as_str().unwrap()).unwrap()].chars().count();
        json!({"start": start, "end": start + value.as_str().unwrap().len(), "label": label})
    });
    json!({"spans": spans.collect::<Vec<_>>(), "text": text})
}

/// The row with none, one or two labels.
pub fn with_several_labels(row: Value) -> Value {
    let labels = row["label"].as_str().unwrap().split(' ').filter(|label| *label != "refund");
    json!({"text": row["text"], "labels": labels.collect::<Vec<_>>()})
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn jsonl(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

pub fn signal(process: u32, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", "kill -s $0 $1", name, &process.to_string()])
            .status()
            .unwrap()
            .success()
    );
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes.as_ref())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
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
            self.write(file, jsonl(&rows(numbers).into_iter().map(reshape).collect::<Vec<_>>()));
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
        for name in
            ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "TRANSFORMERS_OFFLINE"]
        {
            command.env_remove(name);
        }
        command
            .env_remove("TOOLKIT_KEY")
            .env_remove("TOOLKIT_TOKEN")
            .env("XDG_CONFIG_HOME", self.path("config"));
        command.env("HF_HOME", self.path("hf")).envs(self.env.iter().cloned());
        command
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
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
        sha256(fs::read(run.folder("train tiny").join("model/model.safetensors")).unwrap())
    }
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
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

    fn steps(&self) -> impl Iterator<Item = (String, Value)> {
        let named = |step: Value| {
            (format!("{} {}", step["phase"].as_str().unwrap(), step["name"].as_str().unwrap()), step)
        };
        self.json()["steps"].as_array().unwrap().clone().into_iter().map(named)
    }

    /// `PHASE NAME` of each step with this outcome.
    pub fn with_outcome(&self, outcome: &str) -> Vec<String> {
        self.steps().filter(|(_, step)| step["outcome"] == outcome).map(|(name, _)| name).collect()
    }

    pub fn reason(&self, step: &str) -> String {
        self.steps().find(|(name, _)| name == step).unwrap().1["reason"].as_str().unwrap().into()
    }

    pub fn folder(&self, step: &str) -> PathBuf {
        self.steps().find(|(name, _)| name == step).unwrap().1["path"].as_str().unwrap().into()
    }
}
