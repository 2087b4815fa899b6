//! A model's `matrix` of values, expanded to one named model for each combination.

use std::collections::BTreeMap;

use anyhow::Result;
use toml::{Table, Value};

use super::source::{Source, merge};

const MAX_MODELS: usize = 1000;
/// Keys that belong to the model itself. Any other is taken for one of `train`'s.
const MODEL_KEYS: &[&str] = &[
    "task",
    "base",
    "layers",
    "tolerance",
    "head",
    "pooling",
    "formats",
    "vocabulary",
    "vocabulary_budget",
    "languages",
    "max_length",
    "long_texts",
    "clean",
    "decoding",
    "abstain",
    "teacher",
    "unlabelled",
    "exports",
];

/// A model with a value for each of the matrix's keys so far.
#[derive(Clone)]
struct Combination {
    name: String,
    /// The name without the seed.
    seed_group: String,
    model: Table,
}

/// Returns each new model's name without its seed, if it has one.
pub fn expand(recipe: &mut Table, source: &mut Source) -> Result<BTreeMap<String, String>> {
    let mut seed_groups = BTreeMap::new();
    let Some(Value::Table(models)) = recipe.get_mut("models") else { return Ok(seed_groups) };
    let sweeps: Vec<String> = models
        .iter()
        .filter(|(_, model)| model.get("matrix").is_some())
        .map(|(name, _)| name.clone())
        .collect();
    for sweep in sweeps {
        let Some(Value::Table(mut written)) = models.remove(&sweep) else { continue };
        let matrix = take_matrix(&mut written, &sweep, source)?;
        for Combination { name, seed_group, model } in combinations(written, &matrix, &sweep, source)? {
            if models.insert(name.clone(), model.into()).is_some() {
                return Err(bad_matrix(source, &sweep, format!("two models would be named `{name}`")));
            }
            if name != seed_group {
                seed_groups.insert(name.clone(), seed_group);
            }
            if name != sweep {
                source.swept.insert(name, sweep.clone());
            }
        }
    }
    Ok(seed_groups)
}

fn bad_matrix(source: &Source, sweep: &str, message: impl AsRef<str>) -> anyhow::Error {
    let help = "give lists of values, as in matrix = { layers = [2, 4], seed = [0, 1, 2] }";
    source.error(&["models", sweep, "matrix"], message, help)
}

/// As one flat table, less the keys that `--set` overrides.
fn take_matrix(model: &mut Table, sweep: &str, source: &Source) -> Result<Table> {
    let Some(Value::Table(mut matrix)) = model.remove("matrix") else {
        return Err(bad_matrix(source, sweep, "it is not a table"));
    };
    match matrix.remove("train") {
        Some(Value::Table(train)) => matrix.extend(train),
        Some(_) => return Err(bad_matrix(source, sweep, "`train` is not a table of lists")),
        None => {}
    }
    let model_overrides = source.overrides.get("models").and_then(|models| models.get(sweep));
    let train_overrides = model_overrides.and_then(|model| model.get("train"));
    matrix.retain(|key, _| {
        let overrides = if MODEL_KEYS.contains(&key) { model_overrides } else { train_overrides };
        overrides.and_then(|table| table.get(key.trim_start_matches("train."))).is_none()
    });
    Ok(matrix)
}

fn combinations(model: Table, matrix: &Table, sweep: &str, source: &Source) -> Result<Vec<Combination>> {
    let mut combinations = vec![Combination { name: sweep.into(), seed_group: sweep.into(), model }];
    for (key, values) in matrix {
        let Some(values) = values.as_array().filter(|values| !values.is_empty()) else {
            return Err(bad_matrix(source, sweep, format!("`{key}` is not a list of values")));
        };
        if combinations.len() * values.len() > MAX_MODELS {
            let message = format!("it expands to more than the limit of {MAX_MODELS} models");
            return Err(bad_matrix(source, sweep, message));
        }
        let key = key.trim_start_matches("train.");
        let mut extended = Vec::new();
        for combination in &combinations {
            for value in values {
                extended.push(combination.clone().with(key, value));
            }
        }
        combinations = extended;
    }
    Ok(combinations)
}

impl Combination {
    fn with(mut self, key: &str, value: &Value) -> Self {
        let suffix = name_suffix(key, value);
        self.name += &suffix;
        if key != "seed" {
            self.seed_group += &suffix;
        }
        let mut setting = Table::from_iter([(key.to_owned(), value.clone())]);
        if !MODEL_KEYS.contains(&key) {
            setting = Table::from_iter([("train".to_owned(), Value::Table(setting))]);
        }
        merge(&mut self.model, setting);
        self
    }
}

/// What a value adds to a model's name, such as `-layers4`. Of a path or a hub id, only the last part counts.
fn name_suffix(key: &str, value: &Value) -> String {
    let spelled = match value.as_str() {
        Some(text) => text.trim_end_matches('/').rsplit('/').next().unwrap_or(text).to_owned(),
        None => value.to_string(),
    };
    let words: Vec<&str> = spelled
        .split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    let prefix = match key {
        "base" | "head" | "teacher" => "",
        "learning_rate" => "lr",
        key => key,
    };
    format!("-{prefix}{}", words.join("_"))
}
