//! `doctor`: what this machine offers. It downloads nothing and changes nothing.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::args::Options;
use crate::error::describe;
use crate::recipe::Recipe;
use crate::runtime::host::Host;
use crate::runtime::{Runtime, onnx_library};
use crate::store::hub;
use crate::table;
use crate::train::device;

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
}

pub fn run(options: &Options) -> Result<()> {
    let host = Host::detect(options.threads());
    let gpu = device::real_gpu()
        .map(|gpu| format!("{}, which device = \"auto\" takes", gpu.name))
        .ok_or_else(|| {
            let software = device::software_gpu()
                .map(|gpu| format!("; device = \"gpu\" would take the software {}", gpu.name));
            anyhow::anyhow!(
                "no Vulkan GPU, so device = \"auto\" trains on the CPU{}",
                software.unwrap_or_default()
            )
        });
    let onnx = onnx_library::find(false)
        .map(|found| format!("ONNX Runtime {} at {}", found.version, found.path.display()));
    let recipe = Recipe::load(&options.recipe, &[]).map(|recipe| {
        format!("{}: {} tasks, {} models", options.recipe.display(), recipe.tasks.len(), recipe.models.len())
    });
    let checks = [
        ("cpu", Ok(format!("{}, {} threads; {}", host.cpu, host.threads, host.cpu_features.join(" ")))),
        ("gpu", gpu),
        ("onnxruntime", onnx),
        ("llama.cpp", Runtime::Llama.version(false)),
        (
            "hub cache",
            Ok(format!("{}{}", hub::cache().display(), if hub::offline() { " (offline)" } else { "" })),
        ),
        ("recipe", recipe),
    ];
    let checks = checks.map(|(name, found)| Check {
        name,
        ok: found.is_ok(),
        detail: found.unwrap_or_else(|error| describe(&error)),
    });
    let row = |check: &Check| {
        vec![
            check.name.into(),
            if check.ok { "ok" } else { "missing" }.into(),
            check.detail.replace('\n', "; "),
        ]
    };
    options.present(&json!({"version": env!("CARGO_PKG_VERSION"), "host": host, "checks": checks}), || {
        table::render(&checks.iter().map(row).collect::<Vec<_>>())
    })
}
