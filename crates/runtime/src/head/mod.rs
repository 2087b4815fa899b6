//! A head turns rows into training examples, and logits into predictions. Each is one file that implements
//! [`TaskHead`] and [`NewHead`], and one line in the list below.

mod excerpt;
pub mod generate;
pub mod interface;
pub mod label;
pub mod spans;

use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::interface::{HeadOptions, NewHead, TaskHead};
use crate::columns::Kind;
use crate::model::output::Reads;

macro_rules! heads {
    ($($variant:ident($head:ty),)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[derive(strum::Display, strum::VariantArray)]
        #[serde(rename_all = "lowercase")]
        #[strum(serialize_all = "lowercase")]
        #[schemars(rename = "Head")]
        pub enum HeadKind { $($variant),+ }

        /// With the tokenizer, all that it takes to put a text to a model and read its answer. Its keys stand flat
        /// in a manifest.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = "head", rename_all = "lowercase")]
        pub enum Head { $($variant($head)),+ }

        impl HeadKind {
            pub fn reads(self) -> Reads {
                match self { $(Self::$variant => <$head>::READS),+ }
            }

            /// Whether it can answer a task of this kind.
            pub fn answers(self, kind: Kind) -> bool {
                match self { $(Self::$variant => <$head>::KINDS.contains(&kind)),+ }
            }
        }

        impl Head {
            pub fn new(kind: HeadKind, options: HeadOptions) -> Self {
                match kind { $(HeadKind::$variant => Self::$variant(<$head>::new(options))),+ }
            }

            pub fn kind(&self) -> HeadKind {
                match self { $(Self::$variant(_) => HeadKind::$variant),+ }
            }
        }

        impl Deref for Head {
            type Target = dyn TaskHead;

            fn deref(&self) -> &Self::Target {
                match self { $(Self::$variant(head) => head),+ }
            }
        }

        impl DerefMut for Head {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self { $(Self::$variant(head) => head),+ }
            }
        }
    };
}

// A recipe and a manifest spell each in lower case.
heads! {
    Generate(generate::Generator),
    Label(label::Classifier),
    Spans(spans::Tagger),
}

impl HeadKind {
    /// The first head in the list that answers this kind of task in one pass.
    pub fn one_pass(kind: Kind) -> Self {
        let fits = |head: &&Self| head.answers(kind) && head.reads() != Reads::NextToken;
        *<Self as strum::VariantArray>::VARIANTS.iter().find(fits).unwrap_or(&Self::Generate)
    }
}

#[cfg(test)]
mod tests;
