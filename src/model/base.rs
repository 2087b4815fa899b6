//! A pretrained checkpoint, from a folder or the hub, and the cut-down model that training starts from.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use ndarray::Axis;
use serde::Deserialize;

use super::llama::{self, Config};
use super::{Architecture, Matrix, Slot, TensorFile, Weights};
use crate::error::bad_input;
use crate::store::{self, hub::Repo};
use crate::task::bpe::Bpe;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

#[derive(Clone)]
pub enum Location {
    Folder(PathBuf),
    Hub { id: String, commit: String },
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Hub { id, commit } => write!(f, "{id}@{commit}"),
        }
    }
}

impl Location {
    fn held(&self, name: &str) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => Some(folder.join(name)).filter(|path| path.is_file()),
            Self::Hub { id, commit } => Repo::new(id).cached(commit, name),
        }
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        match self {
            Self::Folder(_) => Ok(self.held(name)),
            Self::Hub { id, commit } => Repo::new(id).file(commit, name),
        }
    }

    fn missing(&self, name: &str) -> anyhow::Error {
        let help = "a base needs config.json, tokenizer.json and safetensors weights, as `save_pretrained` writes them";
        bad_input(format!("{self} has no {name}"), help)
    }

    fn require(&self, name: &str) -> Result<PathBuf> {
        self.fetch(name)?.ok_or_else(|| self.missing(name))
    }

    fn weight_files(&self) -> Result<Vec<PathBuf>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        // A cached index is taken without asking the hub whether there is a single file too.
        let single = if self.held(INDEX).is_some() { self.held(SINGLE) } else { self.fetch(SINGLE)? };
        if let Some(single) = single {
            return Ok(vec![single]);
        }
        let path = self.fetch(INDEX)?.ok_or_else(|| self.missing(SINGLE))?;
        let index: Index = store::read_input_json(&path, "download or save the checkpoint again")?;
        let shard = |name: &String| {
            if store::stays_inside(name) {
                return self.require(name);
            }
            Err(bad_input(
                format!("{} names {name}, outside its folder", path.display()),
                "use a checkpoint that you trust",
            ))
        };
        index.weight_map.values().collect::<BTreeSet<_>>().into_iter().map(shard).collect()
    }

    /// Every file that training reads.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        Ok([vec![self.require("config.json")?, self.require("tokenizer.json")?], self.weight_files()?]
            .concat())
    }
}

/// The config and the tokenizer, which are enough to refuse a base before its weights are downloaded.
pub struct Base {
    location: Location,
    pub architecture: Architecture,
    pub bpe: Bpe,
}

impl Base {
    pub fn open(location: &Location) -> Result<Self> {
        let Config { architecture, bos_token_id, eos_token_id } =
            llama::read(&location.require("config.json")?)?;
        let mut bpe = Bpe::read(&location.require("tokenizer.json")?)?;
        if let Some(id) =
            bpe.tokens.last().and_then(|token| token.source).filter(|id| *id >= architecture.vocab_size)
        {
            let message = format!(
                "{location}: tokenizer.json has id {id}, but vocab_size is {}",
                architecture.vocab_size
            );
            return Err(bad_input(message, "use the tokenizer that the model was saved with"));
        }
        bpe.complete(bos_token_id, eos_token_id);
        Ok(Self { location: location.clone(), architecture, bpe })
    }

    /// The base with only `layers`, in that order, and only the tokens that `self.bpe` now holds.
    pub fn cut(&self, layers: &[usize]) -> Result<(Architecture, Weights)> {
        let files = self
            .location
            .weight_files()?
            .iter()
            .map(|path| TensorFile::open(path))
            .collect::<Result<Vec<_>>>()?;
        let holders: BTreeMap<String, &TensorFile> =
            files.iter().flat_map(|file| file.names().into_iter().map(move |name| (name, file))).collect();
        if let Some(bias) = holders.keys().find(|name| name.ends_with(".bias")) {
            return Err(bad_input(
                format!("{}: tensor {bias} is not implemented", self.location),
                "choose a base without biases",
            ));
        }
        let architecture = Architecture {
            num_hidden_layers: layers.len(),
            vocab_size: self.bpe.tokens.len(),
            ..self.architecture.clone()
        };
        let load = |slot: Slot| {
            let source =
                if let Slot::Layer(layer, part) = slot { Slot::Layer(layers[layer], part) } else { slot };
            // A checkpoint of the bare model has no `model.` before its names.
            let name = source.to_string();
            let held =
                holders.get_key_value(&name).or(holders.get_key_value(name.trim_start_matches("model.")));
            let (name, file) = held.ok_or_else(|| self.location.missing(&format!("tensor {name}")))?;
            let matrix = file.matrix(name, self.architecture.shape(source))?;
            Ok((slot, if slot.is_table() { self.kept_rows(&matrix) } else { matrix }))
        };
        let weights = architecture.slots().map(load).collect::<Result<_>>()?;
        Ok((architecture, weights))
    }

    fn kept_rows(&self, table: &Matrix) -> Matrix {
        let mean = table.sum_axis(Axis(0)) / table.nrows() as f32;
        let mut kept = Matrix::zeros((self.bpe.tokens.len(), table.ncols()));
        for (mut row, token) in kept.rows_mut().into_iter().zip(&self.bpe.tokens) {
            row.assign(&token.source.map_or(mean.view(), |source| table.row(source)));
        }
        kept
    }
}
