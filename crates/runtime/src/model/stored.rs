//! A checkpoint's tensors, by the architecture's parameters.

use std::collections::BTreeMap;

use anyhow::Result;
use ndarray::Axis;

use crate::error::bad_input;
use crate::kernels::Matrix;
use crate::model::architecture::Architecture;
use crate::model::param::{ParamId, ParamKind};
use crate::model::weights::TensorFile;

/// The error for a checkpoint that lacks a file or a tensor.
pub fn missing(place: impl std::fmt::Display, what: &str) -> anyhow::Error {
    let help =
        "a base needs config.json, tokenizer.json and safetensors weights, as `save_pretrained` writes them";
    bad_input(format!("{place} has no {what}"), help)
}

pub struct Stored<'a> {
    /// What a message calls the checkpoint.
    place: String,
    architecture: &'a Architecture,
    files: Vec<TensorFile>,
    /// Which of `files` holds each tensor.
    holders: BTreeMap<String, usize>,
}

impl<'a> Stored<'a> {
    pub fn open(files: Vec<TensorFile>, place: String, architecture: &'a Architecture) -> Result<Self> {
        let mut holders = BTreeMap::new();
        for (at, file) in files.iter().enumerate() {
            holders.extend(file.names().into_iter().map(|name| (name, at)));
        }
        let stored = Self { place, architecture, files, holders };
        stored.refuse_unknown_biases()?;
        Ok(stored)
    }

    /// Ignoring one would give a different model.
    fn refuse_unknown_biases(&self) -> Result<()> {
        let arch = self.architecture;
        let biases = arch.params().into_iter().map(|param| param.with(ParamKind::Bias));
        for (name, _) in biases.filter(|bias| !arch.has(*bias)).flat_map(|bias| arch.stored(bias)) {
            if let Some((name, _)) = self.find(&name) {
                let help = "choose another base; this family has no such bias";
                return Err(bad_input(format!("{}: tensor {name} is not implemented", self.place), help));
            }
        }
        Ok(())
    }

    /// A checkpoint of the bare model has no prefix, and old ones call a norm's tensors gamma and beta.
    fn find(&self, name: &str) -> Option<(&String, &usize)> {
        let old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta");
        let bare = |name| str::trim_start_matches(name, self.architecture.family.prefix);
        [name, bare(name), &old, bare(&old)].into_iter().find_map(|name| self.holders.get_key_value(name))
    }

    pub fn read(&self, param: ParamId) -> Result<Matrix> {
        let mut parts = Vec::new();
        for (name, shape) in self.architecture.stored(param) {
            let (name, file) =
                self.find(&name).ok_or_else(|| missing(&self.place, &format!("tensor {name}")))?;
            parts.push(self.files[*file].matrix(name, shape)?);
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let views: Vec<_> = parts.iter().map(|matrix| matrix.view()).collect();
        Ok(ndarray::concatenate(Axis(param.is_vector().into()), &views)?.as_standard_layout().into_owned())
    }
}
