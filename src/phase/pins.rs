//! A recipe's `base` to a place: a folder, or a hub id at the commit that it had when first used.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::Context;
use crate::model::location::Location;
use crate::store::{self, atomic, hub};

/// `None` for a hub id that has no pin yet, when nothing may be downloaded.
pub fn locate(context: &Context, model: &str) -> Result<Option<Location>> {
    let (recipe, base) = (context.recipe, &context.recipe.models[model].base);
    let folder = recipe.resolve(Path::new(base));
    if folder.is_dir() {
        return Ok(Some(Location::Folder(folder)));
    }
    let (id, revision) = base.split_once('@').unwrap_or((base, "main"));
    let word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if id.split('/').count() > 2 || !id.split('/').chain(revision.split('/')).all(word) {
        let message = format!("there is no folder {}, and `{base}` is not a hub id", folder.display());
        return Err(recipe.source.error(
            &["models", model, "base"],
            message,
            "give ORG/NAME, ORG/NAME@REVISION, or a folder's path from the recipe",
        ));
    }
    let file = context.artifacts.join("pins.json");
    let mut pins: BTreeMap<String, String> = BTreeMap::new();
    if file.exists() {
        pins = store::read_input_json(&file, "mend it, or remove it to pin each base afresh")?;
    }
    if !pins.get(base).is_some_and(|commit| hub::is_commit(commit)) {
        if context.read_only {
            return Ok(None);
        }
        let commit = hub::Repo::new(id)
            .commit(revision)
            .map_err(|error| error.context(recipe.source.place(&["models", model, "base"])))?;
        pins.insert(base.clone(), commit);
        atomic::write_json(&file, &pins)?;
    }
    Ok(pins.remove(base).map(|commit| Location::Hub { id: id.into(), commit }))
}
