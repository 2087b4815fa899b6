//! One staged bundle of an artifact, and the marks that it can carry.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version {
    pub name: String,
    /// The digest's start.
    pub short: String,
}

/// An empty file beside a version's folder. The spelling is that file's extension.
#[derive(Clone, Copy, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mark {
    Protected,
    Retired,
    Replaced,
    TornDown,
}

impl Version {
    pub fn new(name: impl ToString, digest: &Digest) -> Self {
        Self { name: name.to_string(), short: digest.short().into() }
    }

    /// The one that belongs in a folder, if that is `staged/NAME/DIGEST`.
    pub fn at(folder: &Path) -> Option<Self> {
        let mut parts = folder.iter().rev().map(|part| part.to_str());
        let short = parts.next()??;
        let name = parts.next()??;
        let is_digest =
            short.len() == Digest::of("").short().len() && short.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_digest && parts.next()?? == "staged").then(|| Self { name: name.into(), short: short.into() })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.short)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_keep_their_stored_spellings() {
        assert_eq!(Mark::Protected.to_string(), "protected");
        assert_eq!(Mark::Retired.to_string(), "retired");
        assert_eq!(Mark::Replaced.to_string(), "replaced");
        assert_eq!(Mark::TornDown.to_string(), "torndown");
    }
}
