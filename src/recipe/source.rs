//! A recipe's text: TOML with `--set` laid over it, and errors that point at the key's line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use crate::data::encoding::Utf8;
use crate::error::{bad_input, suggest};
use crate::store::Digest;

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
        let mut table: Table = toml::from_str(&self.text).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            let message = format!("{}:{line}: {}", self.path.display(), error.message());
            let help = match self.text.lines().nth(line - 1).unwrap_or_default() {
                line if line.contains('\\') => {
                    "write paths with /, or in 'single quotes': between \" a backslash is an escape"
                }
                line if line.contains(['“', '”', '‘', '’']) => {
                    "an editor has curled the quotes; make them straight"
                }
                _ => "a recipe is TOML: strings need quotes, and each key stands once",
            };
            bad_input(message, help)
        })?;
        merge(&mut table, self.overrides.clone());
        Ok(table)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, table: Table) -> Result<T> {
        serde_path_to_error::deserialize(Value::Table(table)).map_err(|error| {
            let keys: Vec<&str> = (error.path().iter())
                .filter_map(
                    |segment| if let Segment::Map { key } = segment { Some(key.as_str()) } else { None },
                )
                .collect();
            let message = error.inner().message();
            // serde words these as "unknown field `given`, expected one of `a`, `b`".
            let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
            match (message.split(' ').take(2).collect::<Vec<_>>().as_slice(), quoted.as_slice()) {
                (["unknown", what], [given, known @ ..]) => {
                    let what = if *what == "field" { "key" } else { "value" };
                    self.error(&keys, format!("unknown {what} `{given}`"), suggest(given, known))
                }
                (["missing", _], [key]) => self.error(
                    &keys,
                    format!("the key `{key}` is missing"),
                    format!("add `{key}`; it is required"),
                ),
                _ => self.error(&keys, message, "docs/recipes.md lists every key and what it takes"),
            }
        })
    }

    pub fn error(&self, keys: &[&str], message: impl AsRef<str>, help: impl Into<String>) -> anyhow::Error {
        bad_input(format!("{}: {}", self.place(keys), message.as_ref()), help)
    }

    /// `FILE:LINE: key.path`, or `--set key.path` for a value from the command line.
    pub fn place(&self, keys: &[&str]) -> String {
        if let ["models", name, rest @ ..] = keys
            && let Some(written) = self.swept.get(*name)
        {
            return format!("{} (as {name})", self.place(&[&["models", written], rest].concat()));
        }
        let (file, dotted) = (self.path.display(), keys.join("."));
        let Some((first, rest)) = keys.split_first() else { return file.to_string() };
        let set = rest.iter().fold(self.overrides.get(*first), |value, key| value?.get(key));
        let (line, whole) = self.line_of(keys);
        match (set, line) {
            (Some(value), _) if !value.is_table() || !whole => format!("--set {dotted}"),
            (_, Some(line)) => format!("{file}:{line}: {dotted}"),
            (_, None) => format!("{file}: {dotted}"),
        }
    }

    /// The line of the deepest of `keys` that the text holds, and whether that is the last.
    fn line_of(&self, keys: &[&str]) -> (Option<usize>, bool) {
        let Ok(root) = DeTable::parse(&self.text) else { return (None, false) };
        let (mut table, mut line) = (Some(root.get_ref()), None);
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
    let text = std::io::read_to_string(Utf8::new(file, &path.display().to_string(), None)?)?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A value that is not TOML is taken as a string, since the shell has eaten its quotes.
fn parse_set(set: &str) -> Result<Table> {
    let parsed = set.split_once('=').and_then(|(key, value)| {
        let quoted = || toml::from_str(&format!("{key} = {}", Value::from(value)));
        toml::from_str(&format!("{key} = {value}")).or_else(|_| quoted()).ok()
    });
    parsed.ok_or_else(|| {
        bad_input(
            format!("--set {set}: expected key.path=value"),
            "for example: --set models.intent.train.epochs=5",
        )
    })
}

pub(super) fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(value)) => merge(inner, value),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
