//! What each of a base's layers does to the task's own texts. One layer is in memory at a time.

use anyhow::Result;
use burn::tensor::Device;

use super::base::Base;
use super::ops::{self, vector::dot};
use super::{Matrix, Part, Pass, Sequence, Transformer};

pub struct Finding {
    /// How far the layer turns a token's state: one less the mean cosine.
    pub influence: f32,
    /// In a repeated text, the attention that the layer's best head pays to the token that came next last time.
    pub copying: f32,
}

/// `texts` are token ids of `base.vocab`.
pub fn layers(base: &Base, texts: &[Vec<u32>]) -> Result<Vec<Finding>> {
    let every: Vec<usize> = (0..base.architecture.layers.len()).collect();
    let (shape, device) = (base.shape(&every, &base.architecture.output), Device::flex());
    let load = |layer: Option<usize>| -> Result<Transformer> {
        let slots =
            shape.slots().into_iter().filter(|slot| slot.layer == layer && slot.part < Part::FinalNorm);
        Ok(Transformer::new(&shape, base.weights(&shape, &every, slots.collect())?, &device))
    };
    let longest = 24.min(shape.positions / 2);
    let twice: Vec<Vec<u32>> = texts.iter().map(|ids| ids[..ids.len().min(longest)].repeat(2)).collect();
    let sequences: Vec<_> = twice.iter().map(|ids| Sequence { ids, past: &[], wanted: Vec::new() }).collect();
    let (embedding, mut pass) = (load(None)?, Pass::default());
    let layout = embedding.layout(&sequences, &mut pass);
    let (mut hidden, mut findings) = (embedding.embed(&layout), Vec::new());
    for &layer in &every {
        let (model, before) = (load(Some(layer))?, ops::download(hidden.clone())?);
        hidden = model.layer(layer, hidden.clone(), &layout, &layout.all, &mut pass).unwrap_or(hidden);
        let (attention, qkv) = (
            model.attention(layer, &layout, &layout.all, &mut pass),
            ops::download(pass.cache[layer].clone())?,
        );
        let (mut by_head, mut places) = (vec![0.0; shape.num_attention_heads], 1);
        for group in &layout.all.groups {
            let length = group.keys.len() / 2;
            for (total, weights) in by_head.iter_mut().zip(attention.weights(qkv.view(), group)) {
                *total += (1..length).map(|at| weights[(length + at - 1, at)]).sum::<f32>();
            }
            places += length - 1;
        }
        findings.push(Finding {
            influence: 1.0 - mean_cosine(&before, &ops::download(hidden.clone())?),
            copying: by_head.into_iter().fold(0.0, f32::max) / places as f32,
        });
    }
    Ok(findings)
}

fn mean_cosine(a: &Matrix, b: &Matrix) -> f32 {
    let rows = a.rows().into_iter().zip(b.rows()).filter_map(|(a, b)| a.to_slice().zip(b.to_slice()));
    rows.map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)).sum::<f32>() / a.nrows() as f32
}
