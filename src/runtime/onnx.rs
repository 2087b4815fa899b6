//! ONNX Runtime as an engine. Each pass's `present` outputs are the next one's cache.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ndarray::{Array2, Array4};
use ort::session::Session;
use ort::value::{DynValue, Tensor};

use super::onnx_library;
use crate::model::Architecture;
use crate::task::Engine;

pub struct Onnx {
    session: Session,
    /// `LAYER.key` and `LAYER.value` for each layer.
    cache_names: Vec<String>,
    empty_cache: Array4<f32>,
    cache: Vec<DynValue>,
    length: usize,
}

impl Onnx {
    pub fn load(file: &Path, shape: &Architecture, threads: usize) -> Result<Self> {
        let library = onnx_library::find(true)?;
        let environment = ort::init_from(&library.path)?.with_telemetry(false).build()?;
        let mut builder = Session::builder(&environment)?
            .with_intra_threads(threads)
            .map_err(|error| anyhow!("{error}"))?;
        let names = |layer| [format!("{layer}.key"), format!("{layer}.value")];
        Ok(Self {
            session: builder.commit_from_file(file)?,
            cache_names: (0..shape.num_hidden_layers).flat_map(names).collect(),
            empty_cache: Array4::zeros((1, shape.num_key_value_heads, 0, shape.head_dim)),
            cache: Vec::new(),
            length: 0,
        })
    }
}

fn row(values: impl Iterator<Item = i64>) -> Result<DynValue> {
    let values: Vec<i64> = values.collect();
    Ok(Tensor::from_array(Array2::from_shape_vec((1, values.len()), values)?)?.into_dyn())
}

impl Engine for Onnx {
    fn reset(&mut self) {
        self.cache.clear();
        self.length = 0;
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let [ids] = feeds else { bail!("ONNX Runtime is fed one row at a time") };
        let positions = self.length as i64..(self.length + ids.len()) as i64;
        self.length += ids.len();
        let mut inputs = vec![
            ("input_ids".to_owned(), row(ids.iter().map(|id| i64::from(*id)))?),
            ("attention_mask".to_owned(), row(std::iter::repeat_n(1, self.length))?),
            ("position_ids".to_owned(), row(positions)?),
        ];
        let mut cache = std::mem::take(&mut self.cache).into_iter();
        for name in &self.cache_names {
            let past = cache
                .next()
                .map_or_else(|| Tensor::from_array(self.empty_cache.clone()).map(Tensor::into_dyn), Ok)?;
            inputs.push((format!("past_key_values.{name}"), past));
        }
        let mut outputs = self.session.run(inputs)?;
        let mut take =
            |name: &str| outputs.remove(name).with_context(|| format!("the graph has no output {name}"));
        self.cache =
            self.cache_names.iter().map(|name| take(&format!("present.{name}"))).collect::<Result<_>>()?;
        let logits = take("logits")?;
        let (_, logits) = logits.try_extract_tensor::<f32>()?;
        Ok(vec![logits[logits.len() - logits.len() / ids.len()..].to_vec()])
    }
}
