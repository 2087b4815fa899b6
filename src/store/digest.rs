//! SHA-256 of bytes, values and files.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ring::digest::{self, SHA256};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// 64 lower-case hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::from_hash(digest::digest(&SHA256, bytes.as_ref()).as_ref())
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("settings have string keys, so they serialize"))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let hash = || -> std::io::Result<Self> {
            let (mut file, mut hasher, mut buffer) =
                (File::open(path)?, digest::Context::new(&SHA256), vec![0; 1 << 20]);
            loop {
                match file.read(&mut buffer)? {
                    0 => return Ok(Self::from_hash(hasher.finish().as_ref())),
                    count => hasher.update(&buffer[..count]),
                }
            }
        };
        hash().with_context(|| format!("cannot read {}", path.display()))
    }

    fn from_hash(hash: &[u8]) -> Self {
        Self(hash.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The start of the digest, for folder names and tables.
    pub fn short(&self) -> &str {
        &self.0[..16]
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let valid = text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if valid { Ok(Self(text)) } else { Err(format!("`{text}` is not a SHA-256 digest")) }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Inode, size, and change time in seconds and nanoseconds. Unlike the modification time, the change time
/// cannot be set back.
type Stamp = (u64, u64, i64, i64);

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
        Self {
            known: RefCell::new(super::read_json(&path).unwrap_or_default()),
            path,
            changed: Cell::new(false),
        }
    }

    pub fn of_file(&self, path: &Path) -> Result<Digest> {
        let meta = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let stamp = (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec());
        let name = path.to_string_lossy();
        if let Some((_, digest)) = self.known.borrow().get(&*name).filter(|(known, _)| *known == stamp) {
            return Ok(digest.clone());
        }
        // A file changed within the file system's clock tick could change again under the same stamp.
        let settled = jiff::Timestamp::now().as_second() - meta.ctime() >= 2;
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
        super::atomic::write_json(&self.path, &self.known)
    }
}
