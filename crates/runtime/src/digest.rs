//! SHA-256 of bytes, values and files.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
#[cfg(feature = "ring")]
use ring::digest::{self, SHA256};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
#[cfg(not(feature = "ring"))]
use sha2::{Digest as _, Sha256};

/// ring's hasher, under the names of sha2's.
#[cfg(feature = "ring")]
struct Sha256(digest::Context);

#[cfg(feature = "ring")]
impl Sha256 {
    fn new() -> Self {
        Self(digest::Context::new(&SHA256))
    }

    fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finalize(self) -> digest::Digest {
        self.0.finish()
    }
}

/// 64 lower-case hexadecimal digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Sha256::new();
        hasher.update(bytes.as_ref());
        Self::from_hash(hasher.finalize().as_ref())
    }

    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("settings have string keys, so they serialize"))
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let hash = || -> std::io::Result<Self> {
            let mut file = File::open(path)?;
            let mut hasher = Sha256::new();
            let mut buffer = vec![0; 1 << 20];
            loop {
                match file.read(&mut buffer)? {
                    0 => return Ok(Self::from_hash(hasher.finalize().as_ref())),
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
