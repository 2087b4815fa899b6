//! What each of a base's layers does to the task's own texts. One layer is in memory at a time.

use anyhow::Result;
use burn::tensor::Device;
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::kernels::vector::dot;
use toolkit_runtime::model::param::Module;

use crate::base::Base;
use crate::model::layout::{Layout, Sequence};
use crate::model::ops::download;
use crate::model::transformer::{Pass, Transformer};

/// The most tokens of a text that are read.
const LONGEST: usize = 24;

pub struct Finding {
    /// How far the layer turns a token's state: one less the mean cosine.
    pub influence: f32,
    /// In a repeated text, the attention that the layer's best head pays to the token that came next last time.
    pub copying: f32,
}

/// `texts` are token ids of `base.vocab`.
pub fn layers(base: &Base, texts: &[Vec<u32>]) -> Result<Vec<Finding>> {
    let every: Vec<usize> = (0..base.architecture.layers.len()).collect();
    let arch = base.cut(&every, &base.architecture.output);
    let device = Device::flex();
    let load = |layer: Option<usize>| -> Result<Transformer> {
        let mut params = arch.params();
        params.retain(|param| param.layer == layer && param.module < Module::FinalNorm);
        Ok(Transformer::new(&arch, base.weights(&arch, &every, params)?, &device))
    };
    let longest = LONGEST.min(arch.positions / 2);
    let twice: Vec<Vec<u32>> = texts.iter().map(|ids| ids[..ids.len().min(longest)].repeat(2)).collect();
    let sequences: Vec<_> = twice.iter().map(|ids| Sequence { ids, past: &[], wanted: Vec::new() }).collect();

    let embedding = load(None)?;
    let mut pass = Pass::default();
    let layout = embedding.layout(&sequences, &mut pass);
    let mut hidden = embedding.embed(&layout);
    let mut findings = Vec::new();
    for &layer in &every {
        let model = load(Some(layer))?;
        let before = download(hidden.clone())?;
        if let Some(output) = model.layer(layer, hidden.clone(), &layout, &layout.all, &mut pass) {
            hidden = output;
        }
        let after = download(hidden.clone())?;
        findings.push(Finding {
            influence: 1.0 - mean_cosine(&before, &after),
            copying: copying(&model, layer, &layout, &mut pass)?,
        });
    }
    Ok(findings)
}

/// `pass` has been through the layer, and each sequence of `layout` is a text twice over.
fn copying(model: &Transformer, layer: usize, layout: &Layout, pass: &mut Pass) -> Result<f32> {
    let attention = model.attention(layer, layout, &layout.all, pass);
    let qkv = download(pass.cache[layer].clone())?;
    let mut by_head = vec![0.0; model.architecture.num_attention_heads];
    let mut positions = 1;
    for group in &layout.all.groups {
        let length = group.keys.len() / 2;
        for (total, weights) in by_head.iter_mut().zip(attention.weights(qkv.view(), group)) {
            *total += (1..length).map(|at| weights[(length + at - 1, at)]).sum::<f32>();
        }
        positions += length - 1;
    }
    Ok(by_head.into_iter().fold(0.0, f32::max) / positions as f32)
}

fn mean_cosine(a: &Matrix, b: &Matrix) -> f32 {
    let rows = a.rows().into_iter().zip(b.rows()).filter_map(|(a, b)| a.to_slice().zip(b.to_slice()));
    let cosines = rows.map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12));
    cosines.sum::<f32>() / a.nrows() as f32
}
