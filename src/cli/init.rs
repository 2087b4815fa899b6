//! `init`: the default recipe and the example data, as they stand in the repository.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use crate::error::bad_input;
use crate::store::atomic;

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

pub fn run(options: &Options, dir: &Path) -> Result<()> {
    let place = |name: &str| if dir == Path::new(".") { name.into() } else { dir.join(name) };
    let (present, missing): (Vec<_>, Vec<_>) =
        FILES.into_iter().partition(|(name, _)| place(name).symlink_metadata().is_ok());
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
        written.iter().map(|path| format!("wrote {}\n", path.display())).collect::<String>()
            + &format!("next: {enter}toolkit phase all\n")
    })
}
