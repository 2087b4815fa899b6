//! `doctor`: what this machine offers. It downloads nothing and changes nothing.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::error::describe;
use toolkit_runtime::host::Host;
use toolkit_runtime::kernels::int8::Kernel;
use toolkit_store::hub;
use toolkit_train::device::{NoGpu, TrainDevice};
use toolkit_train::options::DeviceChoice;

use super::args::Options;
use super::output::present;
use crate::recipe::Recipe;
use crate::{runtime, table};

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

impl Check {
    fn new(name: &'static str, found: Result<String>) -> Self {
        match found {
            Ok(detail) => Self { name, ok: true, detail },
            Err(error) => Self { name, ok: false, detail: describe(&error) },
        }
    }

    fn table_row(&self) -> Vec<String> {
        let state = if self.ok { "ok" } else { "missing" };
        vec![self.name.into(), state.into(), self.detail.replace('\n', "; ")]
    }
}

pub fn run(options: &Options) -> Result<()> {
    let host = Host::detect(options.threads());
    let checks = [
        Check::new("cpu", Ok(cpu(&host))),
        Check::new("gpu", gpu()),
        Check::new("onnxruntime", onnx_runtime()),
        Check::new("llama.cpp", runtime::version(Runtime::Llama, false)),
        Check::new("native engine", Ok(format!("the {} kernel", Kernel::fastest().name))),
        Check::new("hub cache", Ok(hub_cache())),
        Check::new("recipe", recipe(&options.recipe)),
    ];
    let json = json!({"version": env!("CARGO_PKG_VERSION"), "host": host, "checks": checks});
    present(options, &json, || table::render(&checks.each_ref().map(Check::table_row)))
}

fn cpu(host: &Host) -> String {
    format!("{}, {} threads; {}", host.cpu, host.threads, host.cpu_features.join(" "))
}

fn gpu() -> Result<String> {
    if let Some(gpu) = TrainDevice::gpu(DeviceChoice::Auto)? {
        return Ok(format!("{}, which device = \"auto\" takes, with {} products", gpu.name, gpu.precision));
    }
    let software = match TrainDevice::gpu(DeviceChoice::Gpu) {
        Ok(Some(gpu)) => format!("; device = \"gpu\" would take the software {}", gpu.name),
        _ => String::new(),
    };
    let NoGpu { cause, remedy } = NoGpu::diagnose();
    bail!("{cause}, so device = \"auto\" trains on the CPU; {remedy}{software}")
}

fn onnx_runtime() -> Result<String> {
    let version = runtime::version(Runtime::Onnx, false)?;
    Ok(match runtime::library_path(Runtime::Onnx, false)? {
        Some(path) => format!("{version} at {}", path.display()),
        None => version,
    })
}

fn hub_cache() -> String {
    let offline = if hub::offline() { " (offline)" } else { "" };
    format!("{}{offline}", hub::cache().display())
}

fn recipe(path: &Path) -> Result<String> {
    let recipe = Recipe::load(path, &[])?;
    Ok(format!("{}: {} tasks, {} models", path.display(), recipe.tasks.len(), recipe.models.len()))
}
