//! A joint task's file is read once for its labels and once for its spans or fields, so every form that has both gives
//! both. This says how each part is read, and puts their rows together.

use anyhow::Result;
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::error::bad_input;

use crate::answers::Given;
use crate::entries::Entry;
use crate::options::{ColumnNames, ReadOptions};

/// What is read in one go.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Label,
    /// The columns of `fields`, or else whatever holds an extractor's answers.
    Fields,
    /// A column of spans, beside the fields.
    Spans,
}

impl Part {
    fn kind(self) -> Kind {
        if self == Self::Label { Kind::Classify } else { Kind::Extract }
    }

    /// `taken` are the columns that earlier parts were found in.
    pub fn options(self, joint: &ReadOptions, taken: &[String]) -> ReadOptions {
        let mut others = taken.to_vec();
        let mut options = joint.for_kind(self.kind());
        options.trained = joint.trained.as_ref().map(|trained| self.columns(trained));
        match self {
            Self::Label => {
                let named = options.fields.take().into_iter().flatten().chain(joint.spans.clone());
                others.extend(named.chain(joint.types.keys().cloned()));
            }
            Self::Fields => {
                options.label = joint.spans.clone().filter(|_| joint.fields.is_none()).map(ColumnNames::One)
            }
            Self::Spans => {
                options.fields = None;
                options.label = Some(ColumnNames::One(joint.spans.clone().unwrap_or("spans".into())));
            }
        }
        ReadOptions { other_parts: Some(others), ..options }
    }

    /// Of a joint task's columns, those of this part.
    pub fn columns(self, joint: &Columns) -> Columns {
        let all = Columns { kind: self.kind(), ..joint.clone() };
        match self {
            Self::Label => Columns { fields: None, ..all },
            Self::Fields => Columns { label: joint.spans.clone(), label_columns: None, ..all },
            Self::Spans => Columns { label: joint.spans.clone(), label_columns: None, fields: None, ..all },
        }
    }
}

/// Adds the fields of `further` to the rows, which take its text, since offsets count in that. Of two fields of one name,
/// the later is kept.
pub fn merge(file: &str, entries: &mut [Entry], further: Vec<Entry>) -> Result<()> {
    if !entries.iter().map(|entry| &entry.line).eq(further.iter().map(|entry| &entry.line)) {
        let message = format!("{file} does not have a label and fields on the same rows");
        return Err(bad_input(message, "name the columns with `label`, and `fields` or `spans`"));
    }
    for (entry, Entry { text, texts, given, .. }) in entries.iter_mut().zip(further) {
        entry.text = text;
        entry.texts = texts;
        match given {
            Ok(Given::Fields(more)) => {
                let fields = entry.fields.get_or_insert_default();
                fields.retain(|field| more.iter().all(|other| other.name != field.name));
                fields.extend(more);
            }
            Ok(_) => {}
            Err(reason) => entry.given = Err(reason),
        }
    }
    Ok(())
}
