//! A bundle in a process of its own, so that what is measured is the shipped files and nothing else, and a
//! runtime that crashes or hangs takes only that process with it. One JSON line goes each way per request.

mod child;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use child::serve;

use crate::task::{Reply, Way};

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
