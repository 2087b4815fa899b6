//! `--jobs N`: independent steps side by side.

use std::cell::LazyCell;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use toolkit_store::interrupt::Deferred;
use toolkit_train::{device, visible};

use super::job::{read_result, write_job};
use crate::pipeline::runner::Runner;
use crate::pipeline::step::Step;
use crate::runtime::worker::own_command;

const POLL: Duration = Duration::from_millis(20);

struct Running<'a> {
    step: &'a dyn Step,
    child: Child,
    gpu: Option<usize>,
}

pub fn run(runner: &mut Runner, steps: &[&dyn Step], jobs: usize) -> Result<()> {
    let interrupt = Deferred::begin();
    let gpus = LazyCell::new(device::gpu_count);
    let mut waiting = steps.to_vec();
    let mut running: Vec<Running> = Vec::new();
    while !waiting.is_empty() || !running.is_empty() {
        for step in std::mem::take(&mut waiting) {
            if !runner.needs_reported(step) {
                waiting.push(step);
                continue;
            }
            if runner.settles_without_running(step) {
                continue;
            }
            let needs_gpu = step.demands().gpu && *gpus > 0;
            let gpu = if needs_gpu { free_gpu(&running, *gpus) } else { None };
            if !has_room(&running, step, jobs) || (needs_gpu && gpu.is_none()) {
                waiting.push(step);
                continue;
            }
            running.push(Running { step, child: start(runner, step, jobs, gpu)?, gpu });
        }
        let started = running.len();
        while started > 0 && running.len() == started {
            std::thread::sleep(POLL);
            if interrupt.is_pending() {
                for job in &mut running {
                    stop(&mut job.child);
                }
                return Ok(());
            }
            for mut job in running.extract_if(.., |job| has_ended(&mut job.child)) {
                let died = format!("its process ended ({})", job.child.wait()?);
                let result = read_result(runner.request.artifacts, &job.step.id()).ok_or(died);
                runner.absorb(job.step, result, None);
            }
        }
    }
    Ok(())
}

fn has_room(running: &[Running], step: &dyn Step, jobs: usize) -> bool {
    let limit = if step.demands().alone { 1 } else { jobs };
    running.len() < limit && !running.iter().any(|other| other.step.demands().alone)
}

fn free_gpu(running: &[Running], gpus: usize) -> Option<usize> {
    (0..gpus).find(|gpu| running.iter().all(|other| other.gpu != Some(*gpu)))
}

fn start(runner: &Runner, step: &dyn Step, jobs: usize, gpu: Option<usize>) -> Result<Child> {
    let request = runner.request;
    let threads =
        if step.demands().shares_threads { (request.threads / jobs).max(1) } else { request.threads };
    let mut command = own_command()?;
    command.args(["job", "--threads", &threads.to_string(), "--"]);
    command.arg(write_job(&runner.recipe.source, request, &step.id())?).stdin(Stdio::null());
    if let Some(number) = gpu {
        command.env(visible::NUMBER, number.to_string());
    }
    command.spawn().context("cannot start a job")
}

fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

/// Ctrl-C has reached the job already, and it is given a moment to save. A signal to this process alone has not.
fn stop(child: &mut Child) {
    for _ in 0..100 {
        if has_ended(child) {
            return;
        }
        std::thread::sleep(POLL);
    }
    // The child has not been reaped, so the id is still its own.
    #[cfg(unix)]
    let _ =
        rustix::process::kill_process(rustix::process::Pid::from_child(child), rustix::process::Signal::TERM);
    #[cfg(not(unix))]
    let _ = child.kill();
    let _ = child.wait();
}
