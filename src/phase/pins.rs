//! A recipe's `base` to a place: a folder, or a hub id at the commit that it had when first used.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use toolkit_runtime::error::bad_input;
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
        if id.split('/').count() > 2 || !id.split('/').chain(revision.split('/')).all(is_hub_word) {
            let message =
                format!("{place}: there is no folder {}, and `{written}` is not a hub id", folder.display());
            return Err(bad_input(
                message,
                "give ORG/NAME, ORG/NAME@REVISION, or a folder's path from the recipe",
            ));
        }
        let file = context.artifacts.join("pins.json");
        let mut pins: BTreeMap<String, String> = BTreeMap::new();
        if file.exists() {
            pins = store::read_input_json(&file, "mend it, or remove it to pin each base afresh")?;
        }
        if !pins.get(written).is_some_and(|commit| hub::is_commit(commit)) {
            if context.read_only {
                return Ok(None);
            }
            let commit = hub::Repo::new(id).commit(revision).with_context(|| place.clone())?;
            pins.insert(written.clone(), commit);
            atomic::write_json(&file, &pins)?;
        }
        Ok(pins.remove(written).map(|commit| Location::Hub { id: id.into(), commit }))
    }
}

fn is_hub_word(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(|each| each.is_ascii_alphanumeric() || "-_.".contains(each))
}
