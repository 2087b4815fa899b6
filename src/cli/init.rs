//! `init`: the default recipe and the example data, as they stand in the repository, or a recipe for a file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use toolkit_data::ReadOptions;
use toolkit_runtime::error::bad_input;
use toolkit_store::{atomic, log};

use super::args::Options;
use super::output::present;
use crate::phase;
use crate::recipe::{DataFiles, Recipe, generate_recipe};

macro_rules! embedded {
    ($($path:literal),+) => { [$(($path, include_str!(concat!("../../", $path)))),+] };
}

/// Each file's name and content. The recipe is the first.
const EXAMPLE: [(&str, &str); 5] = embedded!(
    "recipes/default.toml",
    "datasets/README.md",
    "datasets/support/train.jsonl",
    "datasets/support/validation.jsonl",
    "datasets/support/test.jsonl"
);

struct NewFile {
    path: PathBuf,
    content: String,
}

pub fn run(
    options: &Options,
    dir: &Path,
    data: Option<&DataFiles>,
    read_options: &ReadOptions,
) -> Result<()> {
    let (default_recipe, _) = EXAMPLE[0];
    let recipe_is_named = options.recipe != Path::new(default_recipe);
    let files = match data {
        Some(data) => {
            let path = inside(dir, &options.recipe);
            let content = generate_recipe(data, &path, read_options)?;
            vec![NewFile { path, content }]
        }
        None => {
            if recipe_is_named || json!(read_options) != json!(ReadOptions::default()) {
                log::warn(
                    "without --data the example is written as it is; --recipe and the reading flags have no effect",
                );
            }
            example_files(dir)
        }
    };
    let written = write_missing(dir, files)?;

    let mut expected_seconds = None;
    if data.is_some() {
        let recipe = Recipe::load(&inside(dir, &options.recipe), &[])?;
        let artifacts = dir.join(&options.artifacts);
        let forecast = |model: &String| phase::forecast(&recipe, model, &artifacts, options.threads());
        expected_seconds = recipe.models.keys().next().and_then(forecast);
    }
    let mut next = String::from("toolkit phase all");
    if dir != Path::new(".") {
        next = format!("cd {} && {next}", dir.display());
    }
    if data.is_some() && recipe_is_named {
        next += &format!(" --recipe {}", options.recipe.display());
    }
    present(options, &json!({"written": written, "expected_seconds": expected_seconds}), || {
        let lines: String = written.iter().map(|path| format!("wrote {}\n", path.display())).collect();
        format!("{lines}next: {next}\n")
    })
}

/// Without a leading `./`, since the path is printed.
fn inside(dir: &Path, name: &Path) -> PathBuf {
    if dir == Path::new(".") { name.into() } else { dir.join(name) }
}

fn example_files(dir: &Path) -> Vec<NewFile> {
    EXAMPLE
        .map(|(name, content)| NewFile { path: inside(dir, Path::new(name)), content: content.into() })
        .into()
}

/// Returns the paths that it wrote. If any file is there with other content, it writes none.
fn write_missing(dir: &Path, files: Vec<NewFile>) -> Result<Vec<PathBuf>> {
    let mut missing = Vec::new();
    for file in files {
        if file.path.symlink_metadata().is_err() {
            missing.push(file);
        } else if !std::fs::read(&file.path).is_ok_and(|found| found == file.content.as_bytes()) {
            let message = format!("{} is already there, with other content", file.path.display());
            let help = "nothing was written; move it away, or name another folder: `toolkit init DIR`";
            return Err(bad_input(message, help));
        }
    }
    if dir.is_file() {
        return Err(bad_input(format!("{} is a file", dir.display()), "name a folder"));
    }
    for file in &missing {
        atomic::write(&file.path, &file.content)?;
    }
    Ok(missing.into_iter().map(|file| file.path).collect())
}
