//! The digests of large files, remembered between runs.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::files::read_json;

use crate::atomic;

/// Inode, size, and change time in seconds and nanoseconds. Unlike the modification time, the change time
/// cannot be set back. The cache file holds it as an array.
type Stamp = (u64, u64, i64, i64);

#[cfg(unix)]
fn stamp(meta: &Metadata) -> Option<Stamp> {
    use std::os::unix::fs::MetadataExt;

    Some((meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
}

/// No such time is at hand, so every file is read.
#[cfg(not(unix))]
fn stamp(_: &Metadata) -> Option<Stamp> {
    None
}

/// Spares a run with nothing to do from hashing every model file again.
pub struct DigestCache {
    path: PathBuf,
    known: RefCell<BTreeMap<String, (Stamp, Digest)>>,
    changed: Cell<bool>,
}

impl DigestCache {
    /// Files smaller than this are always read.
    const WORTH_KEEPING: u64 = 4 << 20;

    pub fn open(path: PathBuf) -> Self {
        let known = read_json(&path).unwrap_or_default();
        Self { path, known: RefCell::new(known), changed: Cell::new(false) }
    }

    pub fn of_file(&self, path: &Path) -> Result<Digest> {
        let meta = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let Some(stamp @ (_, _, changed, _)) = stamp(&meta) else { return Digest::of_file(path) };
        let name = path.to_string_lossy();
        if let Some((known_stamp, digest)) = self.known.borrow().get(&*name)
            && *known_stamp == stamp
        {
            return Ok(digest.clone());
        }
        // A file changed within the file system's clock tick could change again under the same stamp.
        let settled = jiff::Timestamp::now().as_second() - changed >= 2;
        let digest = Digest::of_file(path)?;
        if settled && meta.len() >= Self::WORTH_KEEPING {
            self.known.borrow_mut().insert(name.into_owned(), (stamp, digest.clone()));
            self.changed.set(true);
        }
        Ok(digest)
    }

    pub fn matches(&self, path: &Path, digest: &Digest) -> bool {
        self.of_file(path).is_ok_and(|found| found == *digest)
    }

    pub fn save(&self) -> Result<()> {
        if !self.changed.get() {
            return Ok(());
        }
        self.known.borrow_mut().retain(|path, _| Path::new(path).exists());
        atomic::write_json(&self.path, &self.known)
    }
}
