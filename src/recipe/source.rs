//! A recipe's text: TOML with `--set` laid over it, and errors that point at the key's line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};
use toolkit_data::encoding::Utf8;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, suggest};
use toolkit_train::options::TrainSettings;

/// It can be stored, so that a job reads the recipe as it was when the job was submitted.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    path: PathBuf,
    text: String,
    pub(super) overrides: Table,
    /// For each model of a sweep, the model whose matrix it comes from.
    #[serde(skip)]
    pub(super) swept: BTreeMap<String, String>,
}

impl Source {
    pub fn read(path: &Path, sets: &[String]) -> Result<Self> {
        let text = read_text(path).map_err(|error| {
            bad_input(
                format!("cannot read the recipe {}: {error}", path.display()),
                "name a recipe with --recipe, or write one with `toolkit init`",
            )
        })?;
        let mut overrides = Table::new();
        for set in sets {
            merge(&mut overrides, parse_set(set)?);
        }
        Ok(Self { path: path.to_owned(), text, overrides, swept: BTreeMap::new() })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The model whose `matrix` a model comes from.
    pub fn sweep_of(&self, model: &str) -> Option<&String> {
        self.swept.get(model)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.text.clone() + &self.overrides.to_string())
    }

    pub(super) fn table(&self) -> Result<Table> {
        let mut table: Table = toml::from_str(&self.text).map_err(|error| self.syntax_error(&error))?;
        merge(&mut table, self.overrides.clone());
        Ok(table)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> anyhow::Error {
        let number = self.line_at(error.span().map_or(0, |span| span.start));
        let line = self.text.lines().nth(number - 1).unwrap_or_default();
        let help = if line.contains('\\') {
            "write paths with /, or in 'single quotes': between \" a backslash is an escape"
        } else if line.contains(['“', '”', '‘', '’']) {
            "an editor has curled the quotes; make them straight"
        } else {
            "a recipe is TOML: strings need quotes, and each key stands once"
        };
        bad_input(format!("{}:{number}: {}", self.path.display(), error.message()), help)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, table: Table) -> Result<T> {
        serde_path_to_error::deserialize(Value::Table(table)).map_err(|error| {
            let mut keys = Vec::new();
            for segment in error.path().iter() {
                if let Segment::Map { key } = segment {
                    keys.push(key.as_str());
                }
            }
            self.serde_error(&keys, error.inner().message())
        })
    }

    /// Rewords serde's messages, such as "unknown field `given`, expected one of `a`, `b`".
    fn serde_error(&self, keys: &[&str], message: &str) -> anyhow::Error {
        let opening: Vec<&str> = message.split(' ').take(2).collect();
        let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
        match (opening.as_slice(), quoted.as_slice()) {
            (["unknown", what], [given, known @ ..]) => {
                let what = if *what == "field" { "key" } else { "value" };
                let is_of_training =
                    schemars::schema_for!(TrainSettings).pointer(&format!("/properties/{given}")).is_some();
                let help = match keys {
                    ["models", _, _] if is_of_training => format!("did you mean `train.{given}`?"),
                    _ => suggest(given, known),
                };
                self.error(keys, format!("unknown {what} `{given}`"), help)
            }
            (["missing", _], [key]) => self.error(
                keys,
                format!("the key `{key}` is missing"),
                format!("add `{key}`; it is required"),
            ),
            _ => self.error(keys, message, "docs/recipes.md lists every key and what it takes"),
        }
    }

    pub fn error(&self, keys: &[&str], message: impl AsRef<str>, help: impl Into<String>) -> anyhow::Error {
        bad_input(format!("{}: {}", self.place(keys), message.as_ref()), help)
    }

    /// `FILE:LINE: key.path`, or `--set key.path` for a value from the command line.
    pub fn place(&self, keys: &[&str]) -> String {
        if let ["models", name, rest @ ..] = keys
            && let Some(written) = self.swept.get(*name)
        {
            let written_keys = [&["models", written.as_str()], rest].concat();
            return format!("{} (as {name})", self.place(&written_keys));
        }
        let file = self.path.display();
        let dotted = keys.join(".");
        let Some((first, rest)) = keys.split_first() else { return file.to_string() };
        let overridden = rest.iter().fold(self.overrides.get(*first), |value, key| value?.get(key));
        let (line, in_text) = self.line_of(keys);
        if overridden.is_some_and(|value| !value.is_table() || !in_text) {
            return format!("--set {dotted}");
        }
        match line {
            Some(line) => format!("{file}:{line}: {dotted}"),
            None => format!("{file}: {dotted}"),
        }
    }

    /// The line of the deepest of `keys` that the text holds, and whether that is the last.
    fn line_of(&self, keys: &[&str]) -> (Option<usize>, bool) {
        let Ok(root) = DeTable::parse(&self.text) else { return (None, false) };
        let mut table = Some(root.get_ref());
        let mut line = None;
        for key in keys {
            let found = table.and_then(|table| table.iter().find(|(name, _)| name.get_ref() == key));
            let Some((name, value)) = found else { return (line, false) };
            line = Some(self.line_at(name.span().start));
            table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
        }
        (line, true)
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }
}

/// In whatever encoding and line endings an editor has saved it.
fn read_text(path: &Path) -> std::io::Result<String> {
    let file = std::io::BufReader::new(std::fs::File::open(path)?);
    let decoded = Utf8::new(file, &path.display().to_string(), None)?;
    let text = std::io::read_to_string(decoded)?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A value that is not TOML is taken as a string, since the shell has eaten its quotes.
fn parse_set(set: &str) -> Result<Table> {
    let malformed = || {
        let help = "for example: --set models.intent.train.epochs=5";
        bad_input(format!("--set {set}: expected key.path=value"), help)
    };
    let Some((key, value)) = set.split_once('=') else { return Err(malformed()) };
    if let Ok(table) = toml::from_str::<Table>(&format!("{key} = {value}")) {
        return Ok(table);
    }
    let quoted = Value::from(value);
    toml::from_str(&format!("{key} = {quoted}")).map_err(|_| malformed())
}

pub(super) fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(value)) => merge(inner, value),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}
