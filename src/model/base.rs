//! A pretrained checkpoint, and the cut-down model that training starts from.

use anyhow::Result;
use ndarray::Axis;

use super::location::Location;
use super::stored::Stored;
use super::{Architecture, Matrix, Output, Part, Role, Slot, Weights, family};
use crate::error::bad_input;
use crate::task::Vocab;

/// The config and the tokenizer, which are enough to refuse a base before its weights are downloaded.
pub struct Base {
    pub location: Location,
    pub architecture: Architecture,
    pub vocab: Vocab,
}

impl Base {
    pub fn open(location: &Location) -> Result<Self> {
        let architecture = family::read(&location.require("config.json")?)?;
        let vocab = Vocab::read_base(&location.tokenizer_files()?)?;
        let size = architecture.vocab_size;
        if let Some(id) = vocab.tokens.iter().flat_map(|token| &token.sources).find(|id| **id >= size) {
            let message = format!("{location}: the tokenizer has id {id}, but vocab_size is {size}");
            return Err(bad_input(message, "use the tokenizer that the model was saved with"));
        }
        Ok(Self { location: location.clone(), architecture, vocab })
    }

    /// The id that `config.json` gives a special token.
    pub fn token_id(&self, key: &str) -> Option<usize> {
        let given = &self.architecture.config[key];
        Some(given.as_u64().or(given[0].as_u64())? as usize).filter(|id| *id < self.architecture.vocab_size)
    }

    /// The shape of the base with only `layers`, in that order, and only the tokens that `self.vocab` now holds.
    pub fn shape(&self, layers: &[usize], output: &Output) -> Architecture {
        let whole = &self.architecture;
        Architecture {
            layers: layers.iter().map(|layer| whole.layers[*layer]).collect(),
            vocab_size: self.vocab.tokens.len(),
            // A tag depends on the words that follow, so a decoder with a new tag head learns to look both ways.
            causal: match output {
                _ if *output == whole.output => whole.causal,
                Output::Tags(_) => false,
                _ => whole.family.decoder,
            },
            output: output.clone(),
            ..whole.clone()
        }
    }

    /// The weights of some slots of a [`Self::shape`]. A head that the base lacks starts out saying nothing.
    pub fn weights(&self, shape: &Architecture, layers: &[usize], slots: Vec<Slot>) -> Result<Weights> {
        let whole = Architecture {
            output: if shape.output == Output::Tokens {
                Output::Tokens
            } else {
                self.architecture.output.clone()
            },
            ..self.architecture.clone()
        };
        let stored = Stored::open(&self.location, &whole)?;
        let load = |slot: Slot| {
            let source = Slot { layer: slot.layer.map(|layer| layers[layer]), ..slot };
            let [rows, columns] = shape.shape(slot);
            let is_new = !whole.has(source) || (shape.is_classifier(slot) && shape.output != whole.output);
            let matrix = match (slot.part, slot.role) {
                _ if shape.is_table(slot) => self.kept_rows(&stored.read(source)?),
                _ if !is_new => stored.read(source)?,
                (Part::Dense, Role::Weight) => Matrix::eye(rows),
                (part, Role::Weight) if part.is_norm() => Matrix::ones((rows, columns)),
                _ => Matrix::zeros((rows, columns)),
            };
            Ok((slot, matrix))
        };
        slots.into_iter().map(load).collect()
    }

    fn kept_rows(&self, table: &Matrix) -> Matrix {
        let mean = table.sum_axis(Axis(0)) / table.nrows() as f32;
        let mut kept = Matrix::zeros((self.vocab.tokens.len(), table.ncols()));
        for (mut row, token) in kept.rows_mut().into_iter().zip(&self.vocab.tokens) {
            if token.sources.is_empty() {
                row.assign(&mean);
            }
            for source in &token.sources {
                row.scaled_add((token.sources.len() as f32).recip(), &table.row(*source));
            }
        }
        kept
    }
}
