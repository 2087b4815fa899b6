//! A bundle loaded on a few threads, behind one bounded queue. `serve` and `profile` both go through it.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use toolkit_runtime::error::contain_panic;
use toolkit_runtime::host;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::predictor::Predictor;

use crate::runtime::deadline::{Deadline, TimedEngine};
use crate::runtime::load::load;

struct Job {
    work: Box<dyn FnOnce(&mut Predictor) + Send>,
    deadline: Option<Instant>,
}

/// When it is dropped, its threads finish what is queued and then end.
pub struct Pool {
    sender: SyncSender<Job>,
    waiting: Arc<AtomicUsize>,
}

pub struct Full;

/// The workers' end of the queue.
#[derive(Clone)]
struct Queue {
    receiver: Arc<Mutex<Receiver<Job>>>,
    waiting: Arc<AtomicUsize>,
}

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
        let threads = threads.min(host::cores());
        let (sender, receiver) = mpsc::sync_channel(capacity);
        let queue = Queue { receiver: Arc::new(Mutex::new(receiver)), waiting: Arc::default() };
        for _ in 0..workers {
            spawn_worker(bundle, manifest, (threads / workers).max(1), queue.clone())?;
        }
        Ok(Self { sender, waiting: queue.waiting })
    }

    pub fn submit(&self, job: impl FnOnce(&mut Predictor) + Send + 'static) -> Result<(), Full> {
        self.submit_until(None, job)
    }

    /// Past the deadline, each pass of the model fails.
    pub fn submit_until(
        &self,
        deadline: Option<Instant>,
        job: impl FnOnce(&mut Predictor) + Send + 'static,
    ) -> Result<(), Full> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        if self.sender.try_send(Job { work: Box::new(job), deadline }).is_err() {
            self.waiting.fetch_sub(1, Ordering::Relaxed);
            return Err(Full);
        }
        Ok(())
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }
}

impl Queue {
    /// Waits for a job. There is none once the pool has been dropped and the queue is empty.
    fn take(&self) -> Option<Job> {
        let job = self.receiver.lock().ok()?.recv().ok()?;
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        Some(job)
    }

    fn run_jobs(&self, mut predictor: Predictor) {
        let deadline = Deadline::default();
        predictor.engine = Box::new(TimedEngine { inner: predictor.engine, deadline: deadline.clone() });
        while let Some(job) = self.take() {
            deadline.set(job.deadline);
            // Whoever waits for a job that panics sees its channel close.
            let _ = contain_panic(|| {
                (job.work)(&mut predictor);
                Ok(())
            });
        }
    }
}

/// Returns once the new thread has loaded the bundle.
fn spawn_worker(bundle: &Path, manifest: &Manifest, threads: usize, queue: Queue) -> Result<()> {
    let bundle = bundle.to_owned();
    let manifest = manifest.clone();
    let (report, loaded) = mpsc::channel::<Result<()>>();
    std::thread::spawn(move || match contain_panic(|| load(&bundle, &manifest, threads)) {
        Ok(predictor) => {
            let _ = report.send(Ok(()));
            queue.run_jobs(predictor);
        }
        Err(error) => {
            let _ = report.send(Err(error));
        }
    });
    loaded.recv().context("a worker did not start")?
}
