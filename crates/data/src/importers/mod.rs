//! Rows as other tools write them, put into plain columns.

mod alpaca;
mod argilla;
mod chat;
mod completion;
mod gliner;
mod interface;
mod label_studio;
mod label_studio_flat;
mod prodigy;

use anyhow::Result;

pub use self::chat::message_text;
use self::interface::{Detect, Importer};
use crate::options::ReadOptions;
use crate::record::Record;

const IMPORTERS: &[Detect] = &[
    label_studio::detect,
    label_studio_flat::detect,
    argilla::detect,
    chat::detect,
    completion::detect,
    alpaca::detect,
    prodigy::detect,
    gliner::detect,
];

/// Those whose rows a file has. Joined files may have several tools'.
pub struct Importers(Vec<Box<dyn Importer>>);

pub fn detect(sample: &[Record], options: &ReadOptions) -> Result<Importers> {
    let found: Vec<_> = IMPORTERS.iter().map(|detect| detect(sample, options)).collect::<Result<_>>()?;
    Ok(Importers(found.into_iter().flatten().collect()))
}

impl Importers {
    pub fn convert(&self, record: &mut Record, options: &ReadOptions) -> Result<()> {
        self.0.iter().try_for_each(|importer| importer.convert(record, options))
    }

    pub fn tool(&self) -> Option<&'static str> {
        self.0.first().map(|importer| importer.tool())
    }

    pub fn likely_answers(&self) -> Vec<String> {
        self.0.iter().flat_map(|importer| importer.likely_answers()).collect()
    }
}
