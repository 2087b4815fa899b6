//! What a name meant when it was first used, and a recipe's data files to places: on this machine, or on the hub.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_store::hub::DataFile;
use toolkit_store::{self as store, atomic, hub};

use crate::pipeline::Context;
use crate::recipe::Recipe;

/// A file or a folder of rows.
#[derive(Clone)]
pub struct DataName {
    written: PathBuf,
    /// Where it is, unless it is on the hub.
    local: PathBuf,
    /// The recipe's file, line and key.
    place: String,
}

impl DataName {
    pub fn new(recipe: &Recipe, written: &Path, keys: &[&str]) -> Self {
        Self { written: written.into(), local: recipe.resolve(written), place: recipe.source.place(keys) }
    }

    /// `None` for a file of the hub that is not here yet, when nothing may be downloaded.
    fn locate(&self, context: &Context) -> Result<Option<PathBuf>> {
        let Some(file) = DataFile::parse(&self.written)? else { return Ok(Some(self.local.clone())) };
        // All files of one data set come from one commit.
        let revision = if file.revision == "main" { String::new() } else { format!("@{}", file.revision) };
        match pinned(context, &format!("hf://datasets/{}{revision}", file.id), || file.commit())? {
            Some(commit) if context.read_only => Ok(file.cached(&commit)),
            Some(commit) => file.fetch(&commit).map(Some),
            None => Ok(None),
        }
    }

    pub fn path(&self, context: &Context) -> Result<PathBuf> {
        self.locate(context)
            .with_context(|| self.place.clone())?
            .with_context(|| format!("{} is not downloaded", self.written.display()))
    }

    /// A folder's covers the names of its files too.
    pub fn digest(&self, context: &Context) -> Result<Option<Digest>> {
        let Some(path) = self.locate(context).with_context(|| self.place.clone())? else { return Ok(None) };
        let digest = if path.is_dir() {
            store::digests_below(&path).map(|digests| Digest::of_json(&digests))
        } else {
            context.digests.of_file(&path)
        };
        let unreadable = |error| {
            bad_input(format!("{}: {error:#}", self.place), "paths are taken from the recipe's own folder")
        };
        digest.map(Some).map_err(unreadable)
    }
}

/// `pins.json`.
pub struct Pins {
    file: PathBuf,
    by_name: BTreeMap<String, String>,
}

impl Pins {
    pub fn read(artifacts: &Path) -> Result<Self> {
        let file = artifacts.join("pins.json");
        let mut by_name = BTreeMap::new();
        if file.exists() {
            by_name = store::read_input_json(&file, "mend it, or remove it to pin each base afresh")?;
        }
        Ok(Self { file, by_name })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.by_name.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, pin: &str) -> Result<()> {
        if self.by_name.insert(name.into(), pin.into()).as_deref() == Some(pin) {
            return Ok(());
        }
        atomic::write_json(&self.file, &self.by_name)
    }
}

/// The commit that `name` is pinned to, which `ask` gives on first use. `None` if nothing may be written.
pub fn pinned(context: &Context, name: &str, ask: impl FnOnce() -> Result<String>) -> Result<Option<String>> {
    let mut pins = Pins::read(context.artifacts)?;
    if !pins.get(name).is_some_and(hub::is_commit) {
        if context.read_only {
            return Ok(None);
        }
        pins.set(name, &ask()?)?;
    }
    Ok(pins.get(name).map(str::to_owned))
}

/// Among them is each staged version that a model starts from.
pub fn all_pins(artifacts: &Path) -> Result<Vec<String>> {
    Ok(Pins::read(artifacts)?.by_name.into_values().collect())
}
