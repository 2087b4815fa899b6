//! From what a user types to the version that it names.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use toolkit_runtime::error::{bad_input, suggest};
use toolkit_store as store;

use super::evidence::Evidence;
use super::folders::Registry;
use super::version::Version;

impl Registry {
    /// `NAME`, `NAME@DIGEST` with any unique start of the digest, or `TASK:CHANNEL`. `None` for a bundle folder.
    pub fn version(&self, reference: &str) -> Result<Option<Version>> {
        let (name, prefix) = match reference.split_once('@') {
            Some((name, prefix)) => (name, Some(prefix)),
            None => (reference, None),
        };
        let names = self.names();
        if names.iter().any(|known| known == name) {
            return self.version_of(name, prefix, reference).map(Some);
        }
        if Path::new(reference).is_dir() {
            return Ok(None);
        }
        if reference.contains(':') {
            return Ok(self.held_channel(reference)?.holder());
        }
        let message =
            format!("`{reference}` is not staged in {}, and is not a folder", self.artifacts.display());
        let help = if names.is_empty() {
            "nothing is staged; run `toolkit phase all`".into()
        } else {
            suggest(name, names)
        };
        Err(bad_input(message, help))
    }

    /// The one version of a staged artifact whose digest starts with `prefix`, or without that, the selected one.
    fn version_of(&self, name: &str, prefix: Option<&str>, reference: &str) -> Result<Version> {
        let mut versions = self.versions(name);
        let titles: Vec<String> = versions.iter().map(Version::to_string).collect();
        let help = format!("name one of its versions: {}", titles.join(", "));
        let prefix = match prefix {
            Some("") => return Err(bad_input(format!("`{reference}` has no digest after its @"), help)),
            Some(prefix) => prefix.to_lowercase(),
            None => match self.selection(name) {
                Some(selection) => selection.digest.short().into(),
                None => return Err(bad_input(format!("no version of `{name}` is selected"), help)),
            },
        };
        versions.retain(|version| self.digest_starts_with(version, &prefix));
        match versions.len() {
            1 => Ok(versions.remove(0)),
            0 => Err(bad_input(format!("`{name}` has no version {prefix}"), help)),
            _ => Err(bad_input(format!("`{reference}` fits several versions"), help)),
        }
    }

    fn digest_starts_with(&self, version: &Version, prefix: &str) -> bool {
        if version.short.starts_with(prefix) {
            return true;
        }
        // The folder's name holds only the digest's start. The rest is in the evidence, if that can be read.
        prefix.starts_with(&version.short)
            && self.full_digest(version).is_none_or(|digest| digest.starts_with(prefix))
    }

    fn full_digest(&self, version: &Version) -> Option<String> {
        let evidence: Value = store::read_json(&self.path(version).join(Evidence::FILE)).ok()?;
        evidence["digest"].as_str().map(str::to_owned)
    }
}
