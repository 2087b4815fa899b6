//! What a place must do to be pushed to and pulled from.

use std::path::Path;

use anyhow::Result;

pub trait Remote {
    /// Every file below `folder`. `version` names its content. Returns an address that will always stand for it.
    fn push(&self, folder: &Path, version: &str) -> Result<String>;

    /// Settles which version is fetched, so that all files are of one.
    fn pin(&mut self) -> Result<()>;

    fn fetch(&self, name: &str, to: &Path) -> Result<()>;
}
