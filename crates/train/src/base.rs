//! A pretrained checkpoint or a staged model, and the cut-down model that training starts from.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use ndarray::Axis;
use toolkit_runtime::error::bad_input;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::config;
use toolkit_runtime::model::output::{Output, Reads};
use toolkit_runtime::model::param::{Module, ParamId, ParamKind};
use toolkit_runtime::model::stored::Stored;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::model::weights::{TensorFile, Weights};
use toolkit_runtime::text::vocab::{Token, Vocab};
use toolkit_store::location::Location;

/// The config and the tokenizer, which are enough to refuse a base before its weights are downloaded.
pub struct Base {
    /// For messages.
    pub name: String,
    pub architecture: Architecture,
    pub vocab: Vocab,
    source: Source,
    /// The classes whose rows of the head are yet to be filled in.
    pub new_classes: Vec<usize>,
}

enum Source {
    Files(Location),
    Memory(Weights),
}

impl Base {
    pub fn open(location: &Location) -> Result<Self> {
        let architecture = config::read(&location.require("config.json")?)?;
        let vocab = Vocab::read_base(&location.tokenizer_file()?, &location.tokenizer_settings()?)?;
        let size = architecture.vocab_size;
        if let Some(id) = vocab.tokens.iter().flat_map(|token| &token.sources).find(|id| **id >= size) {
            let message = format!("{location}: the tokenizer has id {id}, but vocab_size is {size}");
            return Err(bad_input(message, "use the tokenizer that the model was saved with"));
        }
        let source = Source::Files(location.clone());
        Ok(Self { name: location.to_string(), architecture, vocab, source, new_classes: Vec::new() })
    }

    /// A staged model, to be trained further.
    pub fn trained(name: &str, model: Model) -> Self {
        let Model { architecture, weights, vocab } = model;
        Self {
            name: name.into(),
            architecture,
            vocab,
            source: Source::Memory(weights),
            new_classes: Vec::new(),
        }
    }

    /// Whether it was pretrained to give a text's meaning as the mean of its tokens' states.
    pub fn pools_mean(&self) -> Result<bool> {
        match &self.source {
            Source::Files(location) => location.pools_mean(),
            Source::Memory(_) => Ok(false),
        }
    }

    /// Keeps a head that differs from the token table, though the config says that they are tied. So does
    /// Transformers. Returns whether there is one.
    pub fn untie_distinct_head(&mut self) -> Result<bool> {
        let arch = &self.architecture;
        if !arch.tie_word_embeddings || !arch.family.decoder || !arch.output.generates() || self.is_staged() {
            return Ok(false);
        }
        let mut untied = Architecture { tie_word_embeddings: false, ..arch.clone() };
        let read = self.reader(&untied)?;
        let Ok(head) = read(Module::Head.param()) else { return Ok(false) };
        if head == read(Module::Embedding.param())? {
            return Ok(false);
        }
        drop(read);
        Arc::make_mut(&mut untied.config)["tie_word_embeddings"] = false.into();
        self.architecture = untied;
        Ok(true)
    }

    pub fn is_staged(&self) -> bool {
        matches!(self.source, Source::Memory(_))
    }

    /// Gives a staged model's head the classes of `output`, if it is of that kind. Those that it has keep their rows.
    pub fn extend_head(&mut self, output: &Output) {
        let Source::Memory(weights) = &mut self.source else { return };
        let own = &mut self.architecture.output;
        if output.generates() || own.reads != output.reads || own.loss != output.loss {
            return;
        }
        let rows: HashMap<&String, usize> = own.classes.iter().zip(0..).collect();
        let sources: Vec<usize> =
            output.classes.iter().map(|class| rows.get(class).copied().unwrap_or(0)).collect();
        self.new_classes =
            (0..sources.len()).filter(|class| !rows.contains_key(&output.classes[*class])).collect();
        let head = Module::Head.param();
        for (param, axis) in [(head, Axis(0)), (head.with(ParamKind::Bias), Axis(1))] {
            weights.entry(param).and_modify(|matrix| *matrix = matrix.select(axis, &sources));
        }
        own.classes.clone_from(&output.classes);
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
        let read = self.reader(&whole)?;
        let mut weights = Weights::new();
        for param in params {
            let source = ParamId { layer: param.layer.map(|layer| layers[layer]), ..param };
            let is_new = !whole.has(source) || (arch.is_classifier(param) && arch.output != whole.output);
            let matrix = if arch.is_table(param) {
                rows_of(&self.vocab.tokens, &read(source)?)
            } else if is_new {
                initial(arch, param)
            } else {
                read(source)?
            };
            weights.insert(param, matrix);
        }
        Ok(weights)
    }

    /// Some tokens' rows of the token table, or of a generator's head.
    pub fn table(&self, param: ParamId, tokens: &[Token]) -> Result<Matrix> {
        let whole = Architecture { output: Output::next_token(), ..self.architecture.clone() };
        let param = if whole.has(param) { param } else { Module::Embedding.param() };
        Ok(rows_of(tokens, &self.reader(&whole)?(param)?))
    }

    fn reader<'a>(&'a self, whole: &'a Architecture) -> Result<Box<dyn Fn(ParamId) -> Result<Matrix> + 'a>> {
        match &self.source {
            Source::Files(location) => {
                let paths = location.weight_files()?;
                let files = paths.iter().map(|path| TensorFile::open(path)).collect::<Result<_>>()?;
                let stored = Stored::open(files, self.name.clone(), whole)?;
                Ok(Box::new(move |param| stored.read(param)))
            }
            Source::Memory(weights) => Ok(Box::new(|param| {
                weights.get(&param).cloned().with_context(|| format!("{} has no {param}", self.name))
            })),
        }
    }
}

/// Each token's row is the mean of its sources' rows, or without any, of the whole table.
fn rows_of(tokens: &[Token], table: &Matrix) -> Matrix {
    let mean = table.sum_axis(Axis(0)) / table.nrows() as f32;
    let mut kept = Matrix::zeros((tokens.len(), table.ncols()));
    for (mut row, token) in kept.rows_mut().into_iter().zip(tokens) {
        if token.sources.is_empty() {
            row.assign(&mean);
        }
        for source in &token.sources {
            row.scaled_add((token.sources.len() as f32).recip(), &table.row(*source));
        }
    }
    kept
}

/// The first value of a parameter that the base lacks.
pub(crate) fn initial(arch: &Architecture, param: ParamId) -> Matrix {
    let [rows, columns] = arch.shape(param);
    match param.kind {
        ParamKind::Weight if param.module == Module::Dense => Matrix::eye(rows),
        ParamKind::Weight if param.module.is_norm() => Matrix::ones((rows, columns)),
        _ => Matrix::zeros((rows, columns)),
    }
}
