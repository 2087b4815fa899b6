//! A bundle loaded on a few threads, behind one bounded queue. `serve` and `profile` both go through it.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::Predictor;
use crate::error::contain_panic;
use crate::export::Manifest;

type Job = Box<dyn FnOnce(&mut Predictor) + Send>;

/// When it is dropped, its threads finish what is queued and then end.
pub struct Pool {
    queue: SyncSender<Job>,
    waiting: Arc<AtomicUsize>,
}

pub struct Full;

/// Rows are small, so a thread for each of several rows does more than several threads for one.
pub fn default_workers(threads: usize) -> usize {
    threads.min(4)
}

impl Pool {
    /// The `workers` share the `threads`.
    pub fn start(
        bundle: &Path,
        manifest: &Manifest,
        workers: usize,
        threads: usize,
        capacity: usize,
    ) -> Result<Self> {
        let ((queue, jobs), (report, loaded)) = (mpsc::sync_channel::<Job>(capacity), mpsc::channel());
        let (jobs, waiting) = (Arc::new(Mutex::new(jobs)), Arc::new(AtomicUsize::new(0)));
        for _ in 0..workers {
            let (bundle, manifest, jobs, waiting, report) =
                (bundle.to_owned(), manifest.clone(), jobs.clone(), waiting.clone(), report.clone());
            std::thread::spawn(move || {
                let mut predictor =
                    match contain_panic(|| Predictor::load(&bundle, &manifest, (threads / workers).max(1))) {
                        Ok(predictor) => predictor,
                        Err(error) => return drop(report.send(Err(error))),
                    };
                let (_, next) = (report.send(Ok(())), || jobs.lock().ok()?.recv().ok());
                while let Some(job) = next() {
                    waiting.fetch_sub(1, Ordering::Relaxed);
                    // Whoever waits for a job that panics sees its channel close.
                    let _ = contain_panic(|| {
                        job(&mut predictor);
                        Ok(())
                    });
                }
            });
            loaded.recv().context("a worker did not start")??;
        }
        Ok(Self { queue, waiting })
    }

    pub fn submit(&self, job: impl FnOnce(&mut Predictor) + Send + 'static) -> Result<(), Full> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        self.queue.try_send(Box::new(job)).map_err(
            |(TrySendError::Full(_) | TrySendError::Disconnected(_))| {
                self.waiting.fetch_sub(1, Ordering::Relaxed);
                Full
            },
        )
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }
}
