//! A load test: several clients on one pool, each of which sends its next text as soon as it has an answer.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Result, anyhow};
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::prediction::{Prediction, elapsed_ms};
use toolkit_runtime::predictor::Predictor;

use super::protocol::{LoadResult, QueuedPrediction};
use crate::runtime::pool::{Pool, default_workers};

pub fn under_load(
    bundle: &Path,
    manifest: &Manifest,
    texts: &[String],
    clients: usize,
    threads: usize,
) -> Result<LoadResult> {
    let workers = default_workers(threads);
    let pool = Pool::start(bundle, manifest, workers, threads, clients)?;
    for number in 0..2 * workers {
        predict(&pool, format!("Warm-up number {number}"))?;
    }
    let began = Instant::now();
    let next_text = AtomicUsize::new(0);
    let results: Vec<Result<QueuedPrediction>> = std::thread::scope(|scope| {
        let mut handles = Vec::new();
        for _ in 0..clients {
            handles.push(scope.spawn(|| run_client(&pool, texts, &next_text)));
        }
        handles.into_iter().flat_map(|handle| handle.join().unwrap_or_default()).collect()
    });
    let predictions = results.into_iter().collect::<Result<_>>()?;
    Ok((predictions, began.elapsed().as_secs_f64()))
}

fn run_client(pool: &Pool, texts: &[String], next_text: &AtomicUsize) -> Vec<Result<QueuedPrediction>> {
    let mut results = Vec::new();
    while let Some(text) = texts.get(next_text.fetch_add(1, Ordering::Relaxed)) {
        results.push(predict(pool, text.clone()));
    }
    results
}

fn predict(pool: &Pool, text: String) -> Result<QueuedPrediction> {
    let (sender, receiver) = mpsc::channel();
    let sent = Instant::now();
    let job = move |predictor: &mut Predictor| {
        let queue_ms = elapsed_ms(sent);
        let prediction = predictor.predict_with(&text, predictor.options).unwrap_or_else(Prediction::failed);
        let _ = sender.send((prediction, queue_ms));
    };
    pool.submit(job).map_err(|_| anyhow!("the queue is full"))?;
    Ok(receiver.recv()?)
}
