//! The worker's own side.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};

use super::{Loaded, Request};
use crate::export::Manifest;
use crate::runtime::pool::{Pool, default_workers};
use crate::runtime::{Predictor, host};
use crate::task::{Reply, elapsed_ms};

/// It ends when its input does, so it cannot outlive its parent.
pub fn serve(bundle: &Path, threads: usize) -> Result<()> {
    let (manifest, mut loaded) = (Manifest::read(bundle)?, None);
    for line in std::io::stdin().lines() {
        let response = match serde_json::from_str(&line?)? {
            Request::UnderLoad { texts, clients } => {
                json!(under_load(bundle, &manifest, &texts, clients, threads)?)
            }
            Request::PeakRss => json!(host::peak_rss_mib()),
            request => {
                let predictor =
                    loaded.take().map_or_else(|| Predictor::load(bundle, &manifest, threads), Ok)?;
                respond(loaded.insert(predictor), request)?
            }
        };
        std::io::stdout().write_all(format!("{response}\n").as_bytes())?;
    }
    Ok(())
}

fn under_load(
    bundle: &Path,
    manifest: &Manifest,
    texts: &[String],
    clients: usize,
    threads: usize,
) -> Result<Loaded> {
    let pool = Pool::start(bundle, manifest, default_workers(threads), threads, clients)?;
    let ask = |text: &str| -> Result<(Reply, f64)> {
        let ((send, receive), text, sent) = (mpsc::channel(), text.to_owned(), Instant::now());
        let job = move |predictor: &mut Predictor| {
            let waited = elapsed_ms(sent);
            let _ = send.send((predictor.answer(&text, predictor.way).unwrap_or_else(Reply::failed), waited));
        };
        pool.submit(job).map_err(|_| anyhow!("the queue is full"))?;
        Ok(receive.recv()?)
    };
    (0..2 * default_workers(threads))
        .try_for_each(|number| ask(&format!("Warm-up number {number}")).map(drop))?;
    let (began, next) = (Instant::now(), AtomicUsize::new(0));
    let client = || {
        std::iter::from_fn(|| texts.get(next.fetch_add(1, Ordering::Relaxed)))
            .map(|text| ask(text))
            .collect::<Vec<_>>()
    };
    let replies: Result<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..clients).map(|_| scope.spawn(client)).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap_or_default()).collect()
    });
    Ok((replies?, began.elapsed().as_secs_f64()))
}

fn respond(predictor: &mut Predictor, request: Request) -> Result<Value> {
    let Predictor { task, engine, .. } = predictor;
    let ids = match &request {
        Request::Logits(runs) => runs.concat(),
        Request::Scores(ids) => ids.clone(),
        _ => Vec::new(),
    };
    if let Some(id) = ids.iter().find(|id| **id as usize >= task.tokenizer.size()) {
        bail!("there is no token {id} in a vocabulary of {}", task.tokenizer.size());
    }
    Ok(match request {
        Request::Answer { text, way } => json!(predictor.answer(&text, way)?),
        Request::TokenMismatch { text, prompt } => {
            json!(task.check_tokens(engine.as_ref(), &text, prompt).err().map(|error| error.to_string()))
        }
        Request::Logits(runs) => {
            engine.begin(&[])?;
            json!(runs.into_iter().map(|ids| engine.forward(&[ids])).collect::<Result<Vec<_>>>()?.concat())
        }
        Request::Scores(ids) => json!(engine.score(&[&ids])?.concat()),
        Request::Ids(text) => {
            let ours = task.tokenizer.framed(&task.tokenizer.encode(&text)?);
            json!({"ours": ours, "runtime": engine.tokenize(&text, true)})
        }
        Request::UnderLoad { .. } | Request::PeakRss => Value::Null,
    })
}
