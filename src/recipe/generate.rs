//! A recipe for a file of labelled rows: its task, its columns and a base that suits it.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use toml::Value;
use toolkit_data::{Dataset, ReadOptions, infer_task};
use toolkit_runtime::columns::Kind;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::row::{Answer, Row};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::text::clean::Cleaning;
use toolkit_store::hub::DataFile;
use toolkit_store::log;

use super::metric::Metric;
use super::suited_base::SuitedBase;

/// The time budget that a new recipe gets.
const MINUTES: usize = 10;

pub struct DataFiles {
    pub train: PathBuf,
    pub validation: Option<PathBuf>,
    pub test: Option<PathBuf>,
}

/// `recipe` is where the result will be kept.
pub fn generate_recipe(data: &DataFiles, recipe: &Path, given: &ReadOptions) -> Result<String> {
    let named = [
        ("train", Some(&data.train)),
        ("validation", data.validation.as_ref()),
        ("test", data.test.as_ref()),
    ];
    let mut files = String::new();
    let mut paths = Vec::new();
    for (split, file) in named {
        let Some(file) = file else { continue };
        let path = DataFile::fetch_if_named(file)?;
        let written = if path == *file { relative(file, recipe)? } else { file.clone() };
        files += &format!("{split} = {}\n", Value::String(written.to_string_lossy().into_owned()));
        paths.push(vec![path]);
    }
    let options = infer_task(&paths[0][0], &ReadOptions { may_guess: true, ..given.clone() })?;
    let mut dataset = options.read(&paths)?;
    dataset.splits[0].set_aside_empty_texts();
    for (split, file) in dataset.splits.iter().zip(&dataset.files) {
        if let Some(set_aside) = split.describe_set_aside() {
            log::warn(format_args!("{}: {set_aside}", file.name));
        }
    }
    let split = &dataset.splits[0];
    let name = task_name(&data.train);
    let rows = split.rows.len();
    let one_label = split.rows.iter().all(|row| matches!(row.answer, Answer::Label(_)));
    let metric = Metric::main(dataset.columns.kind, one_label);
    let sample: Vec<&Row> = split.rows.iter().step_by(rows.div_ceil(2000).max(1)).collect();
    let base = SuitedBase::of(&sample, &Schema::learn_typed(&split.rows, &options.types));
    let keys = base.keys();
    let reason = base.reason();
    let clean = if dataset.columns.kind == Kind::Classify { cleaning(&sample) } else { String::new() };
    let verb = if dataset.columns.kind == Kind::Joint {
        "classify and extract".into()
    } else {
        dataset.columns.kind.to_string()
    };
    log::info(format_args!("the task is to {verb}, from {rows} rows. {reason}"));
    let columns = shared_settings(&dataset)?;
    let test_hint = if data.test.is_some() {
        ""
    } else {
        "# test = \"...\"    # gates are judged on it, or else on the validation rows\n"
    };
    Ok(format!(
        r#"# Run with: toolkit phase all
#
# Fitted to {rows} rows. Paths are taken from this file's folder.
version = 1

[tasks.{name}]
{files}{columns}{test_hint}# private = true    # without it, the evidence in a bundle may quote judged texts

# Only an artifact that passes every gate is staged.
[tasks.{name}.gates]
malformed = {{ max = 0 }}
# {metric} = {{ min = 0.90 }}
# latency_p95 = {{ max = 20 }}    # ms

[models.{name}-small]
task = "{name}"
# {reason}
{keys}
{clean}exports = ["onnx-int8", "gguf-q8_0"]
train = {{ minutes = {MINUTES} }}    # the length, the depth and the epochs are chosen to fit
"#
    ))
}

/// What was stated or inferred, as far as it holds for every file. The rest is inferred again for each.
fn shared_settings(dataset: &Dataset) -> Result<String> {
    let mut shared = toml::Table::try_from(&dataset.files[0].settings)?;
    for file in &dataset.files[1..] {
        let own = toml::Table::try_from(&file.settings)?;
        shared.retain(|key, value| own.get(key) == Some(value));
    }
    // As a table of its own, `types` would take in the keys that follow.
    Ok(shared.iter().map(|(key, value)| format!("{key} = {value}\n")).collect())
}

/// The first four words of the file's name.
fn task_name(file: &Path) -> String {
    let file_name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = file_name.split('.').next().unwrap_or_default();
    let words: Vec<&str> =
        stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(4).collect();
    let name = words.join("-");
    if (1..60).contains(&name.len()) { name } else { "task".into() }
}

/// The `clean` key, if the texts need it.
fn cleaning(rows: &[&Row]) -> String {
    let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
    let steps: Vec<String> = Cleaning::needed_by(&texts).iter().map(ToString::to_string).collect();
    if steps.is_empty() {
        return String::new();
    }
    log::info(format_args!("the texts are cleaned of {}", steps.join(" and ")));
    format!("clean = {steps:?}    # taken out of each text, in training and in `predict`\n")
}

/// `file` as seen from the folder of `recipe`, which need not exist yet.
fn relative(file: &Path, recipe: &Path) -> Result<PathBuf> {
    let file = file
        .canonicalize()
        .map_err(|error| bad_input(format!("cannot read {}: {error}", file.display()), "check the path"))?;
    let recipe = canonicalize_existing(&std::path::absolute(recipe)?).unwrap_or_default();
    let folder: Vec<Component> = recipe.parent().into_iter().flat_map(Path::components).collect();
    let shared = file.components().zip(&folder).take_while(|(a, b)| a == *b).count();
    if shared <= 1 || folder.contains(&Component::ParentDir) {
        return Ok(file);
    }
    let up = std::iter::repeat_n(Component::ParentDir, folder.len() - shared);
    Ok(up.chain(file.components().skip(shared)).collect())
}

/// Follows the links in as much of the path as exists.
fn canonicalize_existing(path: &Path) -> Option<PathBuf> {
    path.ancestors().find_map(|ancestor| {
        let real = ancestor.canonicalize().ok()?;
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(real.join(rest))
    })
}
