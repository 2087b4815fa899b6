//! A bundle in a process of its own, so that what is measured is the shipped files and nothing else, and a
//! runtime that crashes or hangs takes only that process with it. One JSON line goes each way per request.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pool::{Pool, default_workers};
use super::{Predictor, host};
use crate::export::Manifest;
use crate::task::{Reply, Way, elapsed_ms};

type Loaded = (Vec<(Reply, f64)>, f64);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Answer {
        text: String,
        way: Way,
    },
    TokenMismatch {
        text: String,
        prompt: usize,
    },
    /// The logits after each of these runs of ids, fed in turn, for comparison with other tools.
    Logits(Vec<Vec<u32>>),
    /// A head's logits for these ids, and a text's ids, for the same purpose.
    Scores(Vec<u32>),
    Ids(String),
    /// Each text's reply and wait, and the seconds that all took, with this many clients.
    UnderLoad {
        texts: Vec<String>,
        clients: usize,
    },
    PeakRss,
}

/// The worker's side. It ends when its input does, so it cannot outlive its parent.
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

pub struct Worker {
    child: Child,
    requests: mpsc::Sender<String>,
    responses: Receiver<String>,
    stderr: File,
    timeout: Duration,
}

/// Set in a copy of the running program; see `Pipeline::enter`.
pub const IS_COPY: &str = "TOOLKIT_IS_COPY";

pub fn own_command() -> Result<Command> {
    // This link still leads to the running program when its file has been replaced by an upgrade.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
    let mut command = Command::new(own.map_or_else(std::env::current_exe, Ok)?);
    command.env(IS_COPY, "1");
    Ok(command)
}

impl Worker {
    pub fn spawn(bundle: &Path, threads: usize, timeout: Duration) -> Result<Self> {
        let stderr = tempfile::tempfile()?;
        let mut command = own_command()?;
        command.args(["worker", "--threads", &threads.to_string(), "--"]).arg(bundle);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            .spawn()
            .context("cannot start a worker")?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("the worker has no pipes")?;
        // Writing can block as well as reading, so a thread does both and the time limit covers the two.
        let ((requests, queue), (answers, responses)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || relay(queue, input, BufReader::new(output), answers));
        Ok(Self { child, requests, responses, stderr, timeout })
    }

    pub fn answer(&mut self, text: &str, way: Way) -> Result<Reply> {
        self.call(Request::Answer { text: text.into(), way })
    }

    /// How the runtime's own tokenizer differs from ours on this text, if it does.
    pub fn token_mismatch(&mut self, text: &str, prompt: usize) -> Result<Option<String>> {
        self.call(Request::TokenMismatch { text: text.into(), prompt })
    }

    pub fn under_load(&mut self, texts: &[&str], clients: usize) -> Result<Loaded> {
        self.call(Request::UnderLoad { texts: texts.iter().map(|text| (*text).into()).collect(), clients })
    }

    pub fn peak_rss_mib(&mut self) -> Result<Option<f64>> {
        self.call(Request::PeakRss)
    }

    fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        // If the relay has ended, receiving fails too, and says more.
        let _ = self.requests.send(serde_json::to_string(&request)? + "\n");
        match self.responses.recv_timeout(self.timeout) {
            Ok(line) => serde_json::from_str(&line).with_context(|| format!("the worker answered {line:?}")),
            Err(RecvTimeoutError::Timeout) => {
                bail!(
                    "the runtime gave no answer within {:?}; if it is only slow, raise measure.timeout_seconds",
                    self.timeout
                )
            }
            Err(RecvTimeoutError::Disconnected) => {
                let (status, mut said) = (self.child.wait()?, Vec::new());
                self.stderr.rewind()?;
                self.stderr.read_to_end(&mut said)?;
                Err(anyhow!("the worker ended ({status}): {}", String::from_utf8_lossy(&said).trim()))
            }
        }
    }
}

fn relay(
    queue: Receiver<String>,
    mut input: ChildStdin,
    output: impl BufRead,
    answers: mpsc::Sender<String>,
) -> Option<()> {
    let mut lines = output.lines();
    for request in queue {
        input.write_all(request.as_bytes()).ok()?;
        answers.send(lines.next()?.ok()?).ok()?;
    }
    None
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
