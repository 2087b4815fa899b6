//! `push` and `pull`: a bundle and its evidence, to and from another machine.

use std::fs;
use std::path::Path;

use anyhow::Result;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::bad_input;
use toolkit_store::remote::{self, Remote};
use toolkit_store::{self as store, atomic};

use super::bundle::{Bundle, METADATA_FILES};
use super::evidence::Evidence;
use super::folders::Registry;
use super::journal::{Change, Effect};
use super::ledger::{Action, Event};
use super::signature::PublicKey;
use super::staged::Selection;
use super::version::Version;

/// Returns an address that will always stand for this bundle.
pub fn push(bundle: &Bundle, url: &str) -> Result<String> {
    // The same files may be measured again, so it is the evidence that names a version.
    let version = Digest::of_file(&bundle.path.join(Evidence::FILE))?;
    remote::open(url)?.push(&bundle.path, version.short())
}

/// The signature is checked before any file that the manifest names is asked for.
fn download(remote: &mut dyn Remote, folder: &Path, trusted: &[PublicKey]) -> Result<Bundle> {
    remote.pin()?;
    for name in METADATA_FILES {
        remote.fetch(name, &folder.join(name))?;
    }
    for name in Bundle::signed(folder, trusted)?.manifest.files.keys() {
        remote.fetch(name, &folder.join(name))?;
    }
    Bundle::verify(folder, trusted)
}

/// `folder` appears once it is whole and verified.
pub fn pull_into(folder: &Path, url: &str, trusted: &[PublicKey]) -> Result<Bundle> {
    let mut remote = remote::open(url)?;
    if folder.exists() && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(bad_input(
            format!("{} is in the way", folder.display()),
            "name a new or an empty folder",
        ));
    }
    // The folder is replaced, which must not happen to a link to it, and cannot to the current one.
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    if Path::new(".").canonicalize().is_ok_and(|current| current == folder) {
        return Err(bad_input("a bundle cannot take the place of the current folder", "name a new folder"));
    }
    atomic::write_folder(&folder, |aside| download(remote.as_mut(), aside, trusted))?;
    Bundle::open(&folder)
}

impl Registry {
    /// Stages the bundle here, and has its name stand for it.
    pub fn pull(&self, url: &str, trusted: &[PublicKey]) -> Result<Bundle> {
        let mut remote = remote::open(url)?;
        let scratch = self.artifacts.join(".pull.partial");
        fs::create_dir_all(&self.artifacts)?;
        let _lock = store::lock(&self.artifacts.join("pull.lock"))?;
        let _ = fs::remove_dir_all(&scratch);
        let pulled =
            download(remote.as_mut(), &scratch, trusted).and_then(|bundle| self.adopt(&bundle, url, trusted));
        let _ = fs::remove_dir_all(&scratch);
        pulled
    }

    fn adopt(&self, bundle: &Bundle, url: &str, trusted: &[PublicKey]) -> Result<Bundle> {
        let _lock = self.lock()?;
        let version = Version::of(bundle);
        let path = self.path(&version);
        let event = Event { reason: Some(format!("from {url}")), ..Event::new(Action::Pull, &version) };
        let effect = Effect::Staged(Digest::of_file(&bundle.path.join(Evidence::FILE))?);
        self.commit(vec![Change { event, version, effect }], || self.import(bundle, trusted))?;
        let name = &bundle.manifest.name;
        let digest = bundle.evidence.digest.clone();
        if self.selection(name).is_none_or(|selected| selected.digest != digest) {
            self.select(name, Selection { digest, settings: bundle.evidence.recipe_sha256.clone() })?;
        }
        Bundle::open(&path)
    }
}
