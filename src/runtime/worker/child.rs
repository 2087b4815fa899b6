//! The worker's own side.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use toolkit_runtime::host;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::predictor::Predictor;

use super::check::check;
use super::clients::under_load;
use super::protocol::Request;
use crate::runtime::load::load;

/// It ends when its input does, so it cannot outlive its parent.
pub fn serve(bundle: &Path, threads: usize) -> Result<()> {
    let mut responder = Responder { bundle, manifest: Manifest::read(bundle)?, threads, predictor: None };
    for line in std::io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        let response = responder.respond(request)?;
        std::io::stdout().write_all(format!("{response}\n").as_bytes())?;
    }
    Ok(())
}

struct Responder<'a> {
    bundle: &'a Path,
    manifest: Manifest,
    threads: usize,
    /// Loaded on first use, so that a load test's peak memory is that of its own pool.
    predictor: Option<Predictor>,
}

impl Responder<'_> {
    fn predictor(&mut self) -> Result<&mut Predictor> {
        let predictor = match self.predictor.take() {
            Some(predictor) => predictor,
            None => load(self.bundle, &self.manifest, self.threads)?,
        };
        Ok(self.predictor.insert(predictor))
    }

    fn respond(&mut self, request: Request) -> Result<Value> {
        match request {
            Request::Answer { text, options } => {
                let prediction = self.predictor()?.predict_with(&text, options)?;
                Ok(json!(prediction))
            }
            Request::TokenMismatch { text, prompt } => Ok(token_mismatch(self.predictor()?, &text, prompt)),
            Request::Logits(runs) => next_token_logits(self.predictor()?, runs),
            Request::Scores(ids) => head_logits(self.predictor()?, &ids),
            Request::Ids(text) => token_ids(self.predictor()?, &text),
            Request::UnderLoad { texts, clients } => {
                let result = under_load(self.bundle, &self.manifest, &texts, clients, self.threads)?;
                Ok(json!(result))
            }
            Request::Check(rows) => Ok(json!(check(load(self.bundle, &self.manifest, self.threads)?, rows)?)),
            Request::PeakRss => Ok(json!(host::peak_rss_mib())),
        }
    }
}

fn token_mismatch(predictor: &Predictor, text: &str, prompt: usize) -> Value {
    match predictor.task.check_tokens(predictor.engine.as_ref(), text, prompt) {
        Ok(()) => Value::Null,
        Err(error) => error.to_string().into(),
    }
}

fn next_token_logits(predictor: &mut Predictor, runs: Vec<Vec<u32>>) -> Result<Value> {
    check_ids(predictor, &runs.concat())?;
    predictor.engine.begin(&[])?;
    let mut logits = Vec::new();
    for ids in runs {
        logits.extend(predictor.engine.forward(&[ids])?);
    }
    Ok(json!(logits))
}

fn head_logits(predictor: &mut Predictor, ids: &[u32]) -> Result<Value> {
    check_ids(predictor, ids)?;
    let logits = predictor.engine.score(&[ids])?.concat();
    Ok(json!(logits))
}

fn token_ids(predictor: &Predictor, text: &str) -> Result<Value> {
    let tokenizer = &predictor.task.tokenizer;
    let ours = tokenizer.framed(&tokenizer.encode(text)?);
    Ok(json!({"ours": ours, "runtime": predictor.engine.tokenize(text, true)}))
}

fn check_ids(predictor: &Predictor, ids: &[u32]) -> Result<()> {
    let size = predictor.task.tokenizer.size();
    if let Some(id) = ids.iter().find(|id| **id as usize >= size) {
        bail!("there is no token {id} in a vocabulary of {size}");
    }
    Ok(())
}
