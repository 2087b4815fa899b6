//! `--jobs N`: independent steps side by side.

use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::phase::runner::Runner;
use crate::phase::{Phase, Step};
use crate::recipe::DeviceChoice;
use crate::runtime::worker::own_command;
use crate::store::interrupt::Deferred;
use crate::train::device;

struct Running<'a> {
    step: &'a dyn Step,
    child: Child,
    gpu: Option<usize>,
    alone: bool,
}

pub(in crate::phase) fn run(runner: &mut Runner, steps: &[Box<dyn Step + '_>], jobs: usize) -> Result<()> {
    let (recipe, request, interrupt) = (runner.context.recipe, runner.request, Deferred::begin());
    let (mut waiting, mut running): (Vec<&dyn Step>, Vec<Running>) =
        (steps.iter().map(AsRef::as_ref).collect(), Vec::new());
    let gpus = std::cell::LazyCell::new(device::gpu_count);
    while !waiting.is_empty() || !running.is_empty() {
        for step in std::mem::take(&mut waiting) {
            let (id, ready) = (step.id(), step.needs().iter().all(|need| runner.has_reported(need)));
            if ready && runner.settles_without_running(step) {
                continue;
            }
            // A search calibrates its candidates.
            let model = recipe.models.get(&id.name).filter(|_| id.phase == Phase::Train);
            let alone = id.phase == Phase::Calibrate || model.is_some_and(|model| model.searches());
            let needs_gpu =
                ready && model.is_some_and(|model| model.train.device != DeviceChoice::Cpu) && *gpus > 0;
            let gpu = needs_gpu
                .then(|| (0..*gpus).find(|gpu| running.iter().all(|other| other.gpu != Some(*gpu))))
                .flatten();
            let room =
                running.len() < if alone { 1 } else { jobs } && !running.iter().any(|other| other.alone);
            if !ready || !room || (needs_gpu && gpu.is_none()) {
                waiting.push(step);
                continue;
            }
            // A measurement's key holds its threads, so only the steps that compute share them out.
            let threads = if id.phase <= Phase::Evaluate && !alone {
                (request.threads / jobs).max(1)
            } else {
                request.threads
            };
            let mut command = own_command()?;
            command
                .args(["job", "--threads", &threads.to_string(), "--"])
                .arg(super::order(recipe, request, &id)?)
                .stdin(Stdio::null());
            command.envs(gpu.map(|gpu| (device::GPU_NUMBER, gpu.to_string())));
            running.push(Running { step, child: command.spawn().context("cannot start a job")?, gpu, alone });
        }
        let mut ended = running.is_empty();
        while !ended {
            std::thread::sleep(Duration::from_millis(20));
            if interrupt.is_pending() {
                running.iter_mut().for_each(|job| stop(&mut job.child));
                return Ok(());
            }
            for mut job in running.extract_if(.., |job| !matches!(job.child.try_wait(), Ok(None))) {
                let died = format!("its process ended ({})", job.child.wait()?);
                runner.absorb(job.step, super::receipt(request.artifacts, &job.step.id()).ok_or(died), None);
                ended = true;
            }
        }
    }
    Ok(())
}

/// Ctrl-C has reached the job already, and it is given a moment to save. A signal to this process alone has not.
fn stop(child: &mut Child) {
    for _ in 0..100 {
        if !matches!(child.try_wait(), Ok(None)) {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    // SAFETY: kill takes no pointers, and the child has not been reaped, so the id is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    let _ = child.wait();
}
