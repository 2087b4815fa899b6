//! What each of a base's layers does to the task's own texts. One layer is in memory at a time.

use std::sync::Arc;

use anyhow::Result;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::attention::Rotary;
use toolkit_runtime::kernels::vector::dot;
use toolkit_runtime::model::architecture::Architecture;
use toolkit_runtime::model::param::Module;

use crate::base::Base;
use crate::cpu::ops::attention::Attention;
use crate::device::TrainDevice;
use crate::model::inference::{Inference, LayerResult};
use crate::model::layout::{Layout, Sequence};

/// The most tokens of a text that are read.
const LONGEST: usize = 24;

pub struct Finding {
    /// How far the layer turns a token's state: one less the mean cosine.
    pub influence: f32,
    /// In a repeated text, the attention that the layer's best head pays to the token that came next last time.
    pub copying: f32,
}

/// `texts` are token ids of `base.vocab`.
pub fn layers(base: &Base, texts: &[Vec<u32>], device: &TrainDevice) -> Result<Vec<Finding>> {
    let every: Vec<usize> = (0..base.architecture.layers.len()).collect();
    let arch = base.cut(&every, &base.architecture.output);
    let load = |layer: Option<usize>| -> Result<Box<dyn Inference>> {
        let mut params = arch.params();
        params.retain(|param| param.layer == layer || param.module == Module::DistanceBias);
        params.retain(|param| param.module < Module::FinalNorm);
        Ok(device.load(&arch, base.weights(&arch, &every, params)?))
    };
    let longest = LONGEST.min(arch.positions / 2);
    let twice: Vec<Vec<u32>> = texts.iter().map(|ids| ids[..ids.len().min(longest)].repeat(2)).collect();
    let sequences: Vec<_> =
        twice.iter().map(|ids| Sequence { ids, past: &[], wanted: (0..ids.len()).collect() }).collect();

    let layout = Layout::new(&sequences, 0);
    let mut hidden = load(None)?.embed(&layout)?;
    let mut findings = Vec::new();
    for &layer in &every {
        let LayerResult { qkv, output } = load(Some(layer))?.layer(layer, &layout, hidden.clone())?;
        let influence = 1.0 - mean_cosine(&hidden, &output);
        findings.push(Finding { influence, copying: copying(&arch, layer, &layout, &qkv) });
        hidden = output;
    }
    Ok(findings)
}

/// Each sequence of `layout` is a text twice over.
fn copying(arch: &Architecture, layer: usize, layout: &Layout, qkv: &Matrix) -> f32 {
    let rotary = |theta: f64| Arc::new(Rotary::new(&arch.frequencies(theta), 0..layout.longest));
    let attention = Attention {
        heads: arch.heads(layer),
        rotary: arch.layers[layer].rope_theta.map(rotary),
        bias: None,
        queries: layout.all.clone(),
    };
    let mut by_head = vec![0.0; arch.num_attention_heads];
    let mut positions = 1;
    for group in &layout.all.groups {
        let length = group.keys.len() / 2;
        for (total, weights) in by_head.iter_mut().zip(attention.weights(qkv.view(), group)) {
            *total += (1..length).map(|at| weights[(length + at - 1, at)]).sum::<f32>();
        }
        positions += length - 1;
    }
    by_head.into_iter().fold(0.0, f32::max) / positions as f32
}

fn mean_cosine(a: &Matrix, b: &Matrix) -> f32 {
    let rows = a.rows().into_iter().zip(b.rows()).filter_map(|(a, b)| a.to_slice().zip(b.to_slice()));
    let cosines = rows.map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12));
    cosines.sum::<f32>() / a.nrows() as f32
}
