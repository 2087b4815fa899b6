//! A bundle in a fresh worker, held against the trained model on one set of rows.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use toolkit_runtime::choices::{Decoding, PromptFormat};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::Row;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::log;

use super::checks::checks;
use super::quality::{Scored, title};
use crate::runtime::worker::{Check, Worker};

pub struct Examination {
    /// The name of the set that `gold` holds.
    set: &'static str,
    pub gold: Gold,
    manifest: Manifest,
    worker: Worker,
}

impl Examination {
    pub fn new(
        bundle: &Path,
        set: &'static str,
        gold: Gold,
        threads: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let manifest = Manifest::read(bundle)?;
        Ok(Self { set, gold, manifest, worker: Worker::spawn(bundle, threads, timeout)? })
    }

    /// `predict` uses the first.
    pub fn variants(&self) -> Vec<DecodeOptions> {
        self.manifest.head.variants(self.manifest.decoding)
    }

    pub fn variant(&self, options: DecodeOptions) -> Option<(PromptFormat, Decoding)> {
        self.manifest.head.variant(options)
    }

    /// Whether gates judge this variant: they judge every format, with the decoding that `predict` uses.
    pub fn is_gated(&self, options: DecodeOptions) -> bool {
        options.decoding == self.manifest.decode_options().decoding
    }

    /// With the bundle's predictions. `trained` are the trained model's, in the same variant.
    pub fn score(
        &mut self,
        options: DecodeOptions,
        trained: &[Prediction],
    ) -> Result<(Scored, Vec<Prediction>)> {
        let variant = self.variant(options);
        let checks_tokens = self.manifest.runtime() == Runtime::Llama && self.is_gated(options);
        let Self { set, gold, manifest, worker } = self;
        let mut mismatches = Vec::new();
        let mut predict = |row: &Row| {
            let text = &row.text;
            if checks_tokens && let Some(mismatch) = worker.token_mismatch(text, options.prompt)? {
                mismatches.push(format!("on line {}, {mismatch}", row.line));
            }
            anyhow::Ok(worker.answer(text, options)?.without_times())
        };
        let bar = log::bar(format_args!("{}: {}", manifest.name, title(set, variant)), gold.rows.len());
        let mut predictions = Vec::new();
        for row in bar.wrap_iter(gold.rows.iter()) {
            predictions.push(predict(row).with_context(|| format!("{set} row on line {}", row.line))?);
        }
        if let Some(first) = mismatches.first() {
            log::warn(format_args!(
                "{}: llama.cpp's own tokenizer gives other ids for {} {set} rows, so a stock client should send ids; \
                 the toolkit does. The first is {first}",
                manifest.name,
                mismatches.len()
            ));
        }
        let scored = Scored {
            token_mismatches: mismatches.len(),
            ..Scored::new(variant, gold, trained, &predictions)
        };
        Ok((scored, predictions))
    }

    pub fn checks(&mut self) -> Result<Vec<Check>> {
        checks(&mut self.worker, &self.manifest)
    }

    /// The bundle's predictions for other rows, as `predict` asks.
    pub fn predict(&mut self, rows: &[Row]) -> Result<Vec<Prediction>> {
        let options = self.manifest.decode_options();
        rows.iter().map(|row| self.worker.answer(&row.text, options)).collect()
    }
}
