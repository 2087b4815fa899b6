//! A folder for each label and a file for each text, as scikit-learn and Keras read them.

use std::collections::BTreeSet;

use anyhow::Result;
use toolkit_runtime::error::bad_input;

use super::files::{Folder, plain_breaks};
use crate::notice::{self, quoted};
use crate::options::ReadOptions;
use crate::record::{Position, Record, Records};

/// Texts to answer need no folders.
pub fn records(mut folder: Folder, options: &ReadOptions) -> Result<Records> {
    let name = folder.path.display().to_string();
    let (mut files, loose): (Vec<String>, Vec<String>) =
        std::mem::take(&mut folder.files).into_iter().partition(|file| file.contains('/'));
    if files.is_empty() && options.kind.is_none() {
        files = loose;
    } else if files.is_empty() {
        let help =
            "name a file, or a folder that has a folder of texts for each label, brat's files, or seq.in";
        return Err(bad_input(format!("{name} is a folder, and has no folders of texts"), help));
    } else if !loose.is_empty() {
        notice::tell(format!("{name}: {} lie in no label's folder, and are passed over", quoted(&loose)));
    }
    let is_deeper = |file: &&String| {
        file.matches('/').count() > 1
            || [".csv", ".tsv", ".jsonl", ".parquet", "/seq.in"].iter().any(|ending| file.ends_with(ending))
    };
    let deeper: BTreeSet<&str> =
        files.iter().filter(is_deeper).filter_map(|file| file.split('/').next()).collect();
    if !deeper.is_empty() {
        let message = format!(
            "{name}: {} could be labels, or splits with their own labels",
            quoted(&Vec::from_iter(deeper))
        );
        return Err(bad_input(
            message,
            "name one split's folder, or put each label's texts directly in its folder",
        ));
    }
    Ok(Box::new(files.into_iter().map(move |file| {
        let text = plain_breaks(&folder.text(&file)?);
        let label = file.split_once('/').map(|(label, _)| label.to_owned());
        Ok(Record::of(Position::File(file), [("text", text.into()), ("label", label.into())]))
    })))
}
