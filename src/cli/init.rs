//! `init`: the default recipe and the example data, as they stand in the repository, or a recipe for a file.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use crate::data::Reading;
use crate::error::bad_input;
use crate::store::atomic;
use crate::{log, recipe};

macro_rules! embedded {
    ($($path:literal),+) => { [$(($path, include_str!(concat!("../../", $path)))),+] };
}

const FILES: [(&str, &str); 5] = embedded!(
    "recipes/default.toml",
    "datasets/README.md",
    "datasets/support/train.jsonl",
    "datasets/support/validation.jsonl",
    "datasets/support/test.jsonl"
);

pub fn run(options: &Options, dir: &Path, data: Option<&Path>, reading: &Reading) -> Result<()> {
    let place = |name: &Path| if dir == Path::new(".") { name.into() } else { dir.join(name) };
    let elsewhere = options.recipe != Path::new(FILES[0].0);
    if data.is_none() && (elsewhere || json!(reading) != json!(Reading::default())) {
        log::warn(
            "without --data the example is written as it is; --recipe and the reading flags have no effect",
        );
    }
    let fitted = data.map(|file| recipe::fitted(file, &place(&options.recipe), reading)).transpose()?;
    let files = match &fitted {
        Some(recipe) => vec![(options.recipe.as_path(), recipe.as_str())],
        None => FILES.map(|(name, content)| (Path::new(name), content)).into(),
    };
    let (present, missing): (Vec<_>, Vec<_>) =
        files.into_iter().partition(|(name, _)| place(name).symlink_metadata().is_ok());
    if let Some((name, _)) = present
        .iter()
        .find(|(name, content)| !std::fs::read(place(name)).is_ok_and(|found| found == content.as_bytes()))
    {
        let help = "nothing was written; move it away, or name another folder: `toolkit init DIR`";
        return Err(bad_input(
            format!("{} is already there, with other content", place(name).display()),
            help,
        ));
    } else if dir.is_file() {
        return Err(bad_input(format!("{} is a file", dir.display()), "name a folder"));
    }
    for (name, content) in &missing {
        atomic::write(&place(name), content)?;
    }
    let written: Vec<_> = missing.iter().map(|(name, _)| place(name)).collect();
    options.present(&json!({"written": written}), || {
        let enter = if dir == Path::new(".") { String::new() } else { format!("cd {} && ", dir.display()) };
        let named = if fitted.is_some() && elsewhere {
            format!(" --recipe {}", options.recipe.display())
        } else {
            String::new()
        };
        written.iter().map(|path| format!("wrote {}\n", path.display())).collect::<String>()
            + &format!("next: {enter}toolkit phase all{named}\n")
    })
}
