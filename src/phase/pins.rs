//! A recipe's bases and data files to places: on this machine, or on the hub at the commit that it had when first
//! used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_store::hub::DataFile;
use toolkit_store::location::Location;
use toolkit_store::{self as store, atomic, hub};

use crate::pipeline::Context;
use crate::recipe::Recipe;

#[derive(Clone)]
pub struct BaseName {
    written: String,
    /// Where it is, if it is a folder.
    folder: PathBuf,
    /// The recipe's file, line and key.
    place: String,
}

impl BaseName {
    pub fn new(recipe: &Recipe, model: &str) -> Self {
        let written = recipe.models[model].base.clone();
        let folder = recipe.resolve(Path::new(&written));
        Self { written, folder, place: recipe.source.place(&["models", model, "base"]) }
    }

    /// `None` for a hub id that has no pin yet, when nothing may be downloaded.
    pub fn locate(&self, context: &Context) -> Result<Option<Location>> {
        let Self { written, folder, place } = self;
        if folder.is_dir() {
            return Ok(Some(Location::Folder(folder.clone())));
        }
        let (id, revision) = written.split_once('@').unwrap_or((written, "main"));
        if id.split('/').count() > 2 || !id.split('/').chain(revision.split('/')).all(hub::is_word) {
            let message =
                format!("{place}: there is no folder {}, and `{written}` is not a hub id", folder.display());
            return Err(bad_input(
                message,
                "give ORG/NAME, ORG/NAME@REVISION, or a folder's path from the recipe",
            ));
        }
        let commit =
            pinned(context, written, || hub::Repo::new(id).commit(revision).with_context(|| place.clone()))?;
        Ok(commit.map(|commit| Location::Hub { id: id.into(), commit }))
    }
}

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

/// The commit that `name` is pinned to, which `ask` gives on first use. `None` if nothing may be written.
fn pinned(context: &Context, name: &str, ask: impl FnOnce() -> Result<String>) -> Result<Option<String>> {
    let file = context.artifacts.join("pins.json");
    let mut pins: BTreeMap<String, String> = BTreeMap::new();
    if file.exists() {
        pins = store::read_input_json(&file, "mend it, or remove it to pin each base afresh")?;
    }
    if !pins.get(name).is_some_and(|commit| hub::is_commit(commit)) {
        if context.read_only {
            return Ok(None);
        }
        pins.insert(name.into(), ask()?);
        atomic::write_json(&file, &pins)?;
    }
    Ok(pins.remove(name))
}
