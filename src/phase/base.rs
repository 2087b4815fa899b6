//! What a model's `base` names: a folder, a model of the hub, or a staged version.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use toolkit_runtime::choices::Export;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, describe};
use toolkit_runtime::head::Head;
use toolkit_runtime::manifest::{Manifest, Origin};
use toolkit_runtime::row::Row;
use toolkit_store::location::Location;
use toolkit_store::{self as store, atomic, hub, log};
use toolkit_train::base::Base;
use toolkit_train::restore::restore_tokens;

use super::pins::{Pins, pinned};
use crate::export;
use crate::pipeline::Context;
use crate::recipe::Recipe;
use crate::registry::signature::Trust;
use crate::registry::{Bundle, Evidence, Registry};

#[derive(Clone)]
pub struct BaseName {
    written: String,
    model: String,
    /// Where it is, if it is a folder.
    folder: PathBuf,
    /// The recipe's file, line and key.
    place: String,
}

pub enum Located {
    Checkpoint(Location),
    Staged(Box<Bundle>),
}

impl BaseName {
    pub fn new(recipe: &Recipe, model: &str) -> Self {
        let written = recipe.models[model].base.clone();
        let folder = recipe.resolve(Path::new(&written));
        Self { written, model: model.into(), folder, place: recipe.source.place(&["models", model, "base"]) }
    }

    /// As `--base` gives it.
    pub fn of_flag(written: &str) -> Self {
        Self { written: written.into(), model: String::new(), folder: written.into(), place: "--base".into() }
    }

    /// `None` for a hub id that has no pin yet, when nothing may be downloaded.
    pub fn locate(&self, context: &Context) -> Result<Option<Located>> {
        let Self { written, folder, place, .. } = self;
        if [Manifest::FILE, Evidence::FILE].iter().all(|file| folder.join(file).is_file()) {
            return Ok(Some(Located::Staged(Bundle::open(folder)?.into())));
        }
        if folder.is_dir() {
            return Ok(Some(Located::Checkpoint(Location::Folder(folder.clone()))));
        }
        if self.is_reference() {
            return Ok(Some(Located::Staged(self.staged(context).with_context(|| place.clone())?.into())));
        }
        let (id, revision) = self.hub_id()?;
        let commit =
            pinned(context, written, || hub::Repo::new(id).commit(revision).with_context(|| place.clone()))?;
        Ok(commit.map(|commit| Located::Checkpoint(Location::Hub { id: id.into(), commit })))
    }

    /// As [`Self::locate`], but a hub id that has no pin is taken as it is now, and gets none.
    pub fn locate_unpinned(&self, context: &Context) -> Result<Located> {
        if let Some(located) = self.locate(context)? {
            return Ok(located);
        }
        let (id, revision) = self.hub_id()?;
        Ok(Located::Checkpoint(Location::Hub { id: id.into(), commit: hub::Repo::new(id).commit(revision)? }))
    }

    /// Whether it is a decoder with no other head, as far as can be told without asking the hub: a hub id goes by its name.
    pub fn seems_to_generate(&self, context: &Context) -> bool {
        if !self.folder.is_dir() && !self.is_reference() {
            let name = self.written.to_lowercase();
            return ["llama", "mistral", "qwen", "smollm"].iter().any(|family| name.contains(family));
        }
        match self.locate(context) {
            Ok(Some(Located::Staged(bundle))) => bundle.manifest.head.generates(),
            Ok(Some(Located::Checkpoint(location))) => Base::open(&location)
                .is_ok_and(|base| base.architecture.family.decoder && base.architecture.output.generates()),
            // That is for `train` to tell of.
            Ok(None) | Err(_) => false,
        }
    }

    fn hub_id(&self) -> Result<(&str, &str)> {
        let Self { written, folder, place, .. } = self;
        let (id, revision) = written.split_once('@').unwrap_or((written, "main"));
        if id.split('/').count() > 2 || !id.split('/').chain(revision.split('/')).all(hub::is_word) {
            let message =
                format!("{place}: there is no folder {}, and `{written}` is not a hub id", folder.display());
            let help =
                "give ORG/NAME, ORG/NAME@REVISION, a folder's path from the recipe, or a staged artifact";
            return Err(bad_input(message, help));
        }
        Ok((id, revision))
    }

    /// Whether it is written as `MODEL.EXPORT`, with or without a digest, or as `TASK:CHANNEL`.
    fn is_reference(&self) -> bool {
        let name = self.written.split('@').next().unwrap_or_default();
        !name.contains(['/', '\\']) && (name.contains(':') || model_of(name).is_some())
    }

    /// A reference is followed, unless it has come to name what this model itself staged. Each run would then start
    /// from the last one's result, so the version that it named before is kept.
    fn staged(&self, context: &Context) -> Result<Bundle> {
        let registry = Registry::new(context.artifacts);
        let find = |reference: &str| registry.version(reference)?.context("it names no staged version");
        let mut version = find(&self.written)?;
        let mut pins = Pins::read(context.artifacts)?;
        let key = format!("{} in {}", self.written, self.model);
        match pins.get(&key) {
            Some(pin) if model_of(&version.name) == Some(&self.model) => version = find(pin)?,
            _ if context.read_only => {}
            _ => pins.set(&key, &version.to_string())?,
        }
        Bundle::open(&registry.whole(&version)?)
    }
}

/// The `MODEL` of `MODEL.EXPORT`.
fn model_of(artifact: &str) -> Option<&str> {
    let (model, export) = artifact.rsplit_once('.')?;
    serde_json::from_value::<Export>(export.into()).is_ok().then_some(model)
}

impl Located {
    /// What its content is known by.
    pub fn revision(&self, context: &Context) -> Result<String> {
        match self {
            Self::Checkpoint(Location::Hub { commit, .. }) => Ok(commit.clone()),
            Self::Checkpoint(folder) => {
                let files = folder.files()?;
                let digests: Vec<Digest> =
                    files.iter().map(|file| context.digests.of_file(file)).collect::<Result<_>>()?;
                Ok(Digest::of_json(&digests).to_string())
            }
            Self::Staged(bundle) => Ok(bundle.evidence.digest.to_string()),
        }
    }

    /// The pretrained model behind it, and which of that one's layers are its own `layers`.
    pub fn origin(&self, context: &Context, layers: &[usize]) -> Result<Origin> {
        let base_revision = self.revision(context)?;
        let base = match self {
            Self::Staged(bundle) => return Ok(bundle.manifest.origin.cut(layers)),
            Self::Checkpoint(Location::Hub { id, .. }) => id.clone(),
            Self::Checkpoint(Location::Folder(folder)) => {
                // An origin is published with the bundle, so the folder's path is kept here instead.
                let path = folder_note(context, &base_revision);
                // Jobs side by side may share a base.
                let _lock = store::lock(&context.artifacts.join("work/bases.lock"))?;
                atomic::write_json(&path, &std::path::absolute(folder)?.to_string_lossy())?;
                folder.file_name().unwrap_or_default().to_string_lossy().into()
            }
        };
        Ok(Origin { base, base_revision, layers: layers.into(), width: None })
    }

    /// With a staged model's head. Such a model gets back the tokens that `rows` need.
    pub fn open(&self, context: &Context, rows: &[Row]) -> Result<(Base, Option<Head>)> {
        let bundle = match self {
            Self::Checkpoint(location) => return Ok((Base::open(location)?, None)),
            Self::Staged(bundle) => bundle,
        };
        let Bundle { path, manifest, .. } = &**bundle;
        let title = bundle.title();
        bundle.check(&Trust::of(&[])?)?;
        let mut model = export::read(path, manifest).map_err(|error| {
            let help = "name another export of that model, such as onnx-int8 or gguf-q8_0";
            bad_input(format!("{title} cannot be trained further: {error:#}"), help)
        })?;
        let texts: Vec<&str> = rows.iter().map(|row| row.text.as_str()).collect();
        let restored =
            pretrained(context, &manifest.origin).and_then(|base| restore_tokens(&mut model, &base, &texts));
        match restored {
            Ok(count) => log::info(format_args!("{title} gets back {count} tokens that the rows need")),
            Err(error) => log::warn(format_args!("{title} keeps only its own tokens: {}", describe(&error))),
        }
        Ok((Base::trained(&title, model), Some(manifest.head.clone())))
    }
}

fn folder_note(context: &Context, revision: &str) -> PathBuf {
    context.artifacts.join("work/bases").join(Digest::of(revision).short()).with_extension("json")
}

/// The base that a trained model was first cut from.
pub fn pretrained(context: &Context, origin: &Origin) -> Result<Base> {
    let mut base = Base::open(&pretrained_location(context, origin)?)?;
    base.untie_distinct_head()?;
    Ok(base)
}

fn pretrained_location(context: &Context, origin: &Origin) -> Result<Location> {
    let Origin { base, base_revision, .. } = origin;
    if hub::is_commit(base_revision) && base.split('/').all(hub::is_word) {
        return Ok(Location::Hub { id: base.clone(), commit: base_revision.clone() });
    }
    let noted = store::read_json(&folder_note(context, base_revision)).ok().map(Location::Folder);
    let is_same = |folder: &Location| {
        Located::Checkpoint(folder.clone()).revision(context).is_ok_and(|revision| revision == *base_revision)
    };
    noted.filter(is_same).with_context(|| format!("the folder `{base}` that it was cut from is not here"))
}
