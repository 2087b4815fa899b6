//! A recipe for a file of labelled rows: its task, its columns and a base that suits it.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use toml::Value;

use super::Kind;
use crate::data::{self, Answer, Reading, Row};

/// `recipe` is where the result will be kept.
pub fn fitted(file: &Path, recipe: &Path, given: &Reading) -> Result<String> {
    let reading = data::survey(file, given)?;
    let mut split = reading.labelled(&[file.into()])?;
    if split.always_lists && split.lists_at_most_one() {
        split.take_single_labels();
    }
    let stem = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = stem
        .split('.')
        .next()
        .unwrap_or_default()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let name = Some(words.take(4).collect::<Vec<_>>().join("-"))
        .filter(|name| (1..60).contains(&name.len()))
        .unwrap_or("task".into());
    let metric = if split.rows.iter().all(|row| matches!(row.answer, Answer::Label(_))) {
        "accuracy"
    } else {
        "micro_f1"
    };
    let (base, why) = base(&split.rows, reading.kind == Some(Kind::Extract));
    Ok(format!(
        "# Run with: toolkit phase all\n#\n# Fitted to {rows} rows. Paths are taken from this file's folder.\nversion = 1\n\n\
         [tasks.{name}]\ntrain = {path}\n{columns}\
         # test = \"...\"    # gates are judged on it, or else on a held-out tenth of train\n\n\
         # Only an artifact that passes every gate is staged.\n[tasks.{name}.gates]\nmalformed = {{ max = 0 }}\n\
         # {metric} = {{ min = 0.90 }}\n# latency_p95 = {{ max = 20 }}    # ms\n\n\
         [models.{name}-small]\ntask = \"{name}\"\n# {why}\n{base}\nexports = [\"onnx-int8\", \"gguf-q8_0\"]\n",
        rows = split.rows.len(),
        path = Value::from(relative(file, recipe)?.to_string_lossy().as_ref()),
        columns = toml::to_string(&reading)?,
    ))
}

fn base(rows: &[Row], extracts: bool) -> (&'static str, &'static str) {
    let sample = || rows.iter().step_by(rows.len().div_ceil(2000).max(1));
    let values =
        sample().flat_map(|row| row.answer.items().into_iter().map(|(_, value)| row.text.contains(value)));
    let (all, copied) = values.fold((0, 0), |(all, copied), found| (all + 1, copied + usize::from(found)));
    let letters = || sample().flat_map(|row| row.text.chars().take(2000)).filter(|c| c.is_alphabetic());
    if extracts && copied * 100 < all * 95 {
        (
            "base = \"HuggingFaceTB/SmolLM2-135M-Instruct\"\nlayers = 4",
            "Some values do not stand in the text, so a decoder has to write them.",
        )
    } else if letters().filter(|c| !c.is_ascii()).count() * 100 > letters().count() {
        (
            "base = \"sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2\"",
            "The texts do not look English, so the encoder is multilingual.",
        )
    } else {
        (
            "base = \"sentence-transformers/all-MiniLM-L6-v2\"",
            "A small English encoder. Add layers = \"auto\" to look for a smaller cut of it.",
        )
    }
}

/// `file` as seen from the folder of `recipe`, which need not exist yet.
fn relative(file: &Path, recipe: &Path) -> Result<PathBuf> {
    let (file, recipe) = (file.canonicalize()?, std::path::absolute(recipe)?);
    let real = recipe
        .ancestors()
        .find_map(|part| Some(part.canonicalize().ok()?.join(recipe.strip_prefix(part).ok()?)));
    let folder: Vec<Component> =
        real.as_deref().and_then(Path::parent).into_iter().flat_map(Path::components).collect();
    let shared = file.components().zip(&folder).take_while(|(a, b)| a == *b).count();
    if shared <= 1 || folder.contains(&Component::ParentDir) {
        return Ok(file);
    }
    Ok(folder[shared..].iter().map(|_| Component::ParentDir).chain(file.components().skip(shared)).collect())
}
