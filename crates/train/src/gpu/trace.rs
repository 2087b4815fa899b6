//! With `TOOLKIT_GPU_TRACE` set to a path, a line is added to that file for all that is asked of the GPU. Small
//! models are bound by the number of these calls, which is the same on any adapter.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use cubecl::launched::LaunchedKernels;
use cubecl::logging::{LaunchObservation, LaunchObserver};
use toolkit_runtime::files::env;

const VARIABLE: &str = "TOOLKIT_GPU_TRACE";

static TRACE: OnceLock<Trace> = OnceLock::new();

#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    StepBegins,
    StepEnds,
    #[strum(to_string = "launch {0}")]
    Launch(&'static str),
    /// A compiled kernel that was launched since the last read, by its hash.
    #[strum(to_string = "kernel {0}")]
    Kernel(String),
    Upload,
    /// Comes from the device's own thread, and so at any time before the next read.
    Submit,
    Read,
}

struct Trace {
    file: File,
    kernels: Mutex<LaunchedKernels>,
    _launches: LaunchObservation,
}

/// Is told of launches by CubeCL, and of submits by wgpu's log.
struct Listener;

pub fn begin() -> Result<()> {
    let Some(path) = env(VARIABLE).filter(|_| TRACE.get().is_none()) else { return Ok(()) };
    let file = File::options().create(true).append(true).open(&path);
    let file = file.with_context(|| format!("{VARIABLE}: cannot write to {path}"))?;
    TRACE.get_or_init(|| Trace {
        file,
        kernels: Mutex::new(LaunchedKernels::new()),
        _launches: LaunchObservation::new(Arc::new(Listener)),
    });
    if log::set_logger(&Listener).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
    Ok(())
}

pub fn note(event: Event) {
    let Some(trace) = TRACE.get() else { return };
    if matches!(event, Event::Read)
        && let Ok(mut kernels) = trace.kernels.lock()
    {
        for hash in std::mem::replace(&mut *kernels, LaunchedKernels::new()).finish() {
            note(Event::Kernel(format!("{hash:x}")));
        }
    }
    // Training matters more than its trace, so a full disk does not stop it here.
    let _ = (&trace.file).write_all(format!("{event}\n").as_bytes());
}

impl LaunchObserver for Listener {
    fn launched(&self, kernel: &'static str) {
        note(Event::Launch(kernel));
    }
}

impl log::Log for Listener {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("wgpu_core")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) && record.args().as_str() == Some("Queue::submit") {
            note(Event::Submit);
        }
    }

    fn flush(&self) {}
}
