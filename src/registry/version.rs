//! One staged bundle of an artifact, and the marks that it can carry.

use std::fmt;

use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub name: String,
    /// The digest's start.
    pub short: String,
}

/// An empty file beside a version's folder. The spelling is that file's extension.
#[derive(Clone, Copy, strum::Display)]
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
