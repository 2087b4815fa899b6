//! The inputs that each matrix really gets, by which an export judges how to quantize it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::Result;
use burn::tensor::Tensor;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::model::param::ParamId;
use toolkit_runtime::model::trained::Model;

use crate::cpu::ops::download;
use crate::cpu::transformer::{Pass, Transformer};
use crate::model::forward::{self, Cache};
use crate::model::layout::{Layout, Sequence};

/// Each matrix's input, with one entry for each of `sequences`, which are token ids. Each is run alone, as it is
/// served.
pub fn record(model: &Model, sequences: &[Vec<u32>]) -> Result<BTreeMap<ParamId, Vec<Matrix>>> {
    let arch = &model.architecture;
    let transformer = Transformer::new(arch, model.weights.clone());
    let seen = RefCell::new(BTreeMap::<ParamId, Vec<Tensor<2>>>::new());
    let observe = |param: ParamId, input: &Tensor<2>| {
        seen.borrow_mut().entry(param).or_default().push(input.clone());
    };
    for ids in sequences {
        let sequence = Sequence { ids, past: &[], wanted: arch.pooled_positions(ids.len()) };
        let layout = Layout::new(&[sequence], 0);
        let mut pass = Pass::new(&transformer, &layout);
        pass.observer = Some(&observe);
        forward::logits(&pass, &mut Cache::new());
    }
    let mut recorded = BTreeMap::new();
    for (param, inputs) in seen.into_inner() {
        let inputs: Vec<Matrix> = inputs.into_iter().map(download).collect::<Result<_>>()?;
        recorded.insert(param, inputs);
    }
    Ok(recorded)
}
