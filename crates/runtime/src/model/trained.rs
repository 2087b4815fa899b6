//! A model as a folder that Transformers loads.

use std::path::Path;

use anyhow::Result;
use ndarray::Axis;

use crate::kernels::View;
use crate::model::architecture::Architecture;
use crate::model::config;
use crate::model::param::ParamId;
use crate::model::stored::Stored;
use crate::model::weights::{TensorFile, Weights};
use crate::text::vocab::Vocab;

pub struct Model {
    pub architecture: Architecture,
    pub weights: Weights,
    pub vocab: Vocab,
}

impl Model {
    pub const WEIGHTS: &str = "model.safetensors";
    pub const CONFIG: &str = "config.json";
    pub const TOKENIZER: &str = "tokenizer.json";
    pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
    /// What stands beside the weights, here and in every bundle. Only a generator has the last.
    pub const COMPANIONS: [&str; 4] =
        [Self::CONFIG, Self::TOKENIZER, Self::TOKENIZER_CONFIG, "generation_config.json"];

    pub fn read_architecture(folder: &Path) -> Result<Architecture> {
        config::read(&folder.join(Self::CONFIG))
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let architecture = Self::read_architecture(folder)?;
        let file = TensorFile::open(&folder.join(Self::WEIGHTS))?;
        let weights = Self::read_params(&architecture, file, architecture.params())?;
        let vocab = Vocab::read(&folder.join(Self::TOKENIZER))?;
        Ok(Self { architecture, weights, vocab })
    }

    pub fn read_params(
        architecture: &Architecture,
        file: TensorFile,
        params: Vec<ParamId>,
    ) -> Result<Weights> {
        let place = file.place().to_owned();
        let stored = Stored::open(vec![file], place, architecture)?;
        params.into_iter().map(|param| Ok((param, stored.read(param)?))).collect()
    }

    /// The tensors of a Transformers checkpoint that make up a parameter, with their names.
    pub fn unstacked(&self, param: ParamId) -> impl Iterator<Item = (String, View<'_>)> {
        let axis = usize::from(param.is_vector());
        let mut rest = self.weights[&param].view();
        self.architecture.stored(param).into_iter().map(move |(name, shape)| {
            let (own, later) = rest.split_at(Axis(axis), shape[axis]);
            rest = later;
            (name, own)
        })
    }
}
