//! ONNX Runtime as an engine. Each pass's `present` outputs are the next one's cache.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow, bail};
use ndarray::{Array2, Array4};
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{Session, SessionInputValue};
use ort::value::{DynValue, Tensor};

use crate::bundle_files::BundleFiles;
use crate::engine::{Engine, LOGITS_TO_KEEP, onnx_library};
use crate::model::architecture::Architecture;

pub struct Onnx {
    session: Session,
    arch: Architecture,
    /// For each layer's keys and values, the input's name and the output's.
    cache_names: Vec<(String, String)>,
    /// The tokens that every sequence starts with, and the cache of them alone.
    start: Option<(Vec<u32>, Vec<DynValue>)>,
    /// Empty while the sequence is no more than its start.
    cache: Vec<DynValue>,
    length: usize,
}

/// A process can have only one.
fn environment() -> Result<Environment> {
    static SHARED: Mutex<Option<Environment>> = Mutex::new(None);
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(environment) = &*shared {
        return Ok(environment.clone());
    }
    let library = onnx_library::find()?;
    let environment = ort::init_from(library.path)?.with_telemetry(false).build()?;
    Ok(shared.insert(environment).clone())
}

impl Onnx {
    pub fn load(files: &BundleFiles, name: &str, arch: Architecture, threads: usize) -> Result<Self> {
        let environment = environment()?;
        let refused = |error| anyhow!("{error}");
        let mut builder = Session::builder(&environment)?;
        builder = builder.with_intra_threads(threads).map_err(refused)?;
        builder = builder.with_log_level(LogLevel::Error).map_err(refused)?;
        // The graph is written fused.
        builder = builder.with_optimization_level(GraphOptimizationLevel::Disable).map_err(refused)?;
        // Every request has another length, so a plan of its memory is of no use.
        builder = builder.with_memory_pattern(false).map_err(refused)?;
        let session = match files {
            BundleFiles::Folder(folder) => builder.commit_from_file(folder.join(name))?,
            BundleFiles::Memory(_) => builder.commit_from_memory(&files.bytes(name)?)?,
        };
        let mut cache_names = Vec::new();
        for layer in 0..arch.layers.len() {
            for what in ["key", "value"] {
                cache_names
                    .push((format!("past_key_values.{layer}.{what}"), format!("present.{layer}.{what}")));
            }
        }
        Ok(Self { session, arch, cache_names, start: None, cache: Vec::new(), length: 0 })
    }
}

fn row(values: impl Iterator<Item = i64>) -> Result<SessionInputValue<'static>> {
    let values: Vec<i64> = values.collect();
    Ok(Tensor::from_array(Array2::from_shape_vec((1, values.len()), values)?)?.into())
}

/// The inputs that every graph takes. `length` counts the cached tokens too.
fn inputs<'a>(ids: &[u32], length: usize) -> Result<Vec<(&'a str, SessionInputValue<'a>)>> {
    Ok(vec![
        ("input_ids", row(ids.iter().map(|id| i64::from(*id)))?),
        ("attention_mask", row(std::iter::repeat_n(1, length))?),
    ])
}

fn values(logits: Option<&DynValue>) -> Result<Vec<Vec<f32>>> {
    Ok(vec![logits.context("the graph has no logits")?.try_extract_tensor::<f32>()?.1.to_vec()])
}

impl Engine for Onnx {
    fn begin(&mut self, start: &[u32]) -> Result<()> {
        if self.start.as_ref().is_none_or(|(ids, _)| ids != start) {
            let empty = Array4::<f32>::zeros((1, self.arch.num_key_value_heads, 0, self.arch.head_dim));
            let empty = self.cache_names.iter().map(|_| Ok(Tensor::from_array(empty.clone())?.into_dyn()));
            self.cache = empty.collect::<Result<_>>()?;
            self.length = 0;
            if !start.is_empty() {
                self.forward(&[start.to_vec()])?;
            }
            self.start = Some((start.to_vec(), std::mem::take(&mut self.cache)));
        }
        self.cache.clear();
        self.length = start.len();
        Ok(())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let [ids] = feeds else { bail!("ONNX Runtime is fed one row at a time") };
        let positions = self.length as i64..(self.length + ids.len()) as i64;
        self.length += ids.len();
        let mut inputs = inputs(ids, self.length)?;
        inputs.extend([
            ("position_ids", row(positions)?),
            (LOGITS_TO_KEEP, Tensor::from_array(ndarray::arr0(1_i64))?.into()),
        ]);
        let own = std::mem::take(&mut self.cache);
        let past = match &self.start {
            Some((_, of_start)) if own.is_empty() => of_start,
            _ => &own,
        };
        inputs
            .extend(self.cache_names.iter().zip(past).map(|((name, _), past)| (name.as_str(), past.into())));
        let mut outputs = self.session.run(inputs)?;
        let present = |(_, name): &(String, String)| {
            outputs.remove(name).with_context(|| format!("the graph has no output {name}"))
        };
        self.cache = self.cache_names.iter().map(present).collect::<Result<_>>()?;
        values(outputs.get("logits"))
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        let [ids] = windows else { bail!("ONNX Runtime is fed one row at a time") };
        let mut inputs = inputs(ids, ids.len())?;
        if self.arch.takes_token_types() {
            inputs.push((
                "token_type_ids",
                row(self.arch.token_types(ids).into_iter().map(|kind| kind as i64))?,
            ));
        }
        values(self.session.run(inputs)?.get("logits"))
    }
}
