//! Rows that lie in a folder of files.

mod brat;
mod by_label;
mod files;
mod sequences;

use std::path::Path;

use anyhow::Result;

use self::files::Folder;
use crate::options::ReadOptions;
use crate::record::Records;

/// The records, and the name of their form.
pub fn open(path: &Path, options: &ReadOptions) -> Result<(Records, &'static str)> {
    let folder = Folder::list(path, options)?;
    Ok(if sequences::fits(&folder) {
        (sequences::records(&folder)?, "a seq.in folder")
    } else if brat::fits(&folder) {
        (brat::records(folder), "brat")
    } else {
        (by_label::records(folder, options)?, "a folder for each label")
    })
}
