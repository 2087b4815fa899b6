//! Starting a worker, and asking it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use toolkit_runtime::decode::options::DecodeOptions;
use toolkit_runtime::prediction::Prediction;

use super::check::Check;
use super::protocol::{LoadResult, Request};

/// Set in a copy of the running program; see `Pipeline::enter`.
pub const IS_COPY: &str = "TOOLKIT_IS_COPY";

pub fn own_command() -> Result<Command> {
    // This link still leads to the running program when its file has been replaced by an upgrade.
    let link = Path::new("/proc/self/exe");
    let program = if link.exists() { link.to_owned() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.env(IS_COPY, "1");
    Ok(command)
}

pub struct Worker {
    child: Child,
    requests: Sender<String>,
    responses: Receiver<String>,
    stderr: File,
    timeout: Duration,
}

impl Worker {
    pub fn spawn(bundle: &Path, threads: usize, timeout: Duration) -> Result<Self> {
        let stderr = tempfile::tempfile()?;
        let mut command = own_command()?;
        command.args(["worker", "--threads", &threads.to_string(), "--"]).arg(bundle);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone()?);
        let mut child = command.spawn().context("cannot start a worker")?;
        let input = child.stdin.take().context("the worker has no pipes")?;
        let output = child.stdout.take().context("the worker has no pipes")?;
        // Writing can block as well as reading, so a thread does both and the time limit covers the two.
        let (requests, request_receiver) = mpsc::channel();
        let (response_sender, responses) = mpsc::channel();
        std::thread::spawn(move || relay(request_receiver, input, output, response_sender));
        Ok(Self { child, requests, responses, stderr, timeout })
    }

    pub fn answer(&mut self, text: &str, options: DecodeOptions) -> Result<Prediction> {
        self.call(Request::Answer { text: text.into(), options })
    }

    /// How the runtime's own tokenizer differs from ours on this text, if it does.
    pub fn token_mismatch(&mut self, text: &str, prompt: usize) -> Result<Option<String>> {
        self.call(Request::TokenMismatch { text: text.into(), prompt })
    }

    pub fn under_load(&mut self, texts: &[&str], clients: usize) -> Result<LoadResult> {
        let texts = texts.iter().copied().map(String::from).collect();
        self.call(Request::UnderLoad { texts, clients })
    }

    pub fn check(&mut self, rows: Vec<Map<String, Value>>) -> Result<Vec<Check>> {
        self.call(Request::Check(rows))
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
                let status = self.child.wait()?;
                let mut stderr = Vec::new();
                self.stderr.rewind()?;
                self.stderr.read_to_end(&mut stderr)?;
                bail!("the worker ended ({status}): {}", String::from_utf8_lossy(&stderr).trim())
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Ends when either side has gone.
fn relay(requests: Receiver<String>, mut input: ChildStdin, output: ChildStdout, responses: Sender<String>) {
    let mut lines = BufReader::new(output).lines();
    for request in requests {
        if input.write_all(request.as_bytes()).is_err() {
            return;
        }
        let Some(Ok(response)) = lines.next() else { return };
        if responses.send(response).is_err() {
            return;
        }
    }
}
