//! `push` and `pull`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use super::output::present;
use super::staged::locate;
use crate::registry::signature::PublicKey;
use crate::registry::{Bundle, Registry, transfer};

pub fn push(options: &Options, reference: &str, url: &str, keys: &[PathBuf]) -> Result<()> {
    let bundle = Bundle::verify(&locate(options, reference)?, &PublicKey::trusted(keys)?)?;
    let pinned = transfer::push(&bundle, url)?;
    let json =
        json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "url": url, "pinned": pinned});
    present(options, &json, || format!("{url} is now {}, which {pinned} always will be\n", bundle.title()))
}

pub fn pull(options: &Options, url: &str, output: Option<&Path>, keys: &[PathBuf]) -> Result<()> {
    let trusted = PublicKey::trusted(keys)?;
    let bundle = match output {
        Some(folder) => transfer::pull_into(folder, url, &trusted)?,
        None => Registry::new(&options.artifacts).pull(url, &trusted)?,
    };
    let json = json!({"name": bundle.manifest.name, "digest": bundle.evidence.digest, "path": bundle.path});
    present(options, &json, || {
        format!("{} is verified, and lies at {}\n", bundle.title(), bundle.path.display())
    })
}
