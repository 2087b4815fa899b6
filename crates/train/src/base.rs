//! A pretrained checkpoint, and the cut-down model that training starts from.

use anyhow::Result;
use ndarray::Axis;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::config;
use toolkit_runtime::model::output::{Output, Reads};
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::stored::Stored;
use toolkit_runtime::model::weights::{TensorFile, Weights};
use toolkit_runtime::text::vocab::Vocab;
use toolkit_store::location::Location;

/// The config and the tokenizer, which are enough to refuse a base before its weights are downloaded.
pub struct Base {
    pub location: Location,
    pub architecture: Architecture,
    pub vocab: Vocab,
}

impl Base {
    pub fn open(location: &Location) -> Result<Self> {
        let architecture = config::read(&location.require("config.json")?)?;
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
        let id = given.as_u64().or(given[0].as_u64())? as usize;
        if id < self.architecture.vocab_size { Some(id) } else { None }
    }

    /// The base with only `layers`, in that order, and only the tokens that `self.vocab` now holds.
    pub fn cut(&self, layers: &[usize], output: &Output) -> Architecture {
        let whole = &self.architecture;
        let causal = if *output == whole.output {
            whole.causal
        } else {
            // A tag depends on the words that follow, so a decoder with a new tag head learns to look both ways.
            whole.family.decoder && output.reads != Reads::EachToken
        };
        Architecture {
            layers: layers.iter().map(|layer| whole.layers[*layer]).collect(),
            vocab_size: self.vocab.tokens.len(),
            causal,
            output: output.clone(),
            ..whole.clone()
        }
    }

    /// Some of the weights of a [`Self::cut`]. A head that the base lacks starts out saying nothing.
    pub fn weights(&self, arch: &Architecture, layers: &[usize], params: Vec<ParamId>) -> Result<Weights> {
        let mut whole = self.architecture.clone();
        if arch.output.generates() {
            whole.output = Output::next_token();
        }
        let paths = self.location.weight_files()?;
        let files: Vec<TensorFile> =
            paths.iter().map(|path| TensorFile::open(path)).collect::<Result<_>>()?;
        let stored = Stored::open(files, self.location.to_string(), &whole)?;
        let mut weights = Weights::new();
        for param in params {
            let source = ParamId { layer: param.layer.map(|layer| layers[layer]), ..param };
            let is_new = !whole.has(source) || (arch.is_classifier(param) && arch.output != whole.output);
            let matrix = if arch.is_table(param) {
                self.kept_rows(&stored.read(source)?)
            } else if is_new {
                initial(arch, param)
            } else {
                stored.read(source)?
            };
            weights.insert(param, matrix);
        }
        Ok(weights)
    }

    /// Each token's row is the mean of its sources' rows, or without any, of the whole table.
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

/// The first value of a parameter that the base lacks.
fn initial(arch: &Architecture, param: ParamId) -> Matrix {
    let [rows, columns] = arch.shape(param);
    match param.kind {
        ParamKind::Weight if param.module == Module::Dense => Matrix::eye(rows),
        ParamKind::Weight if param.module.is_norm() => Matrix::ones((rows, columns)),
        _ => Matrix::zeros((rows, columns)),
    }
}
