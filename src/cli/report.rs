//! `report`: the run on one page. An artifact that was never measured under load is measured now.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::args::Options;
use super::profile::{levels, task_texts};
use crate::phase::{self, Request, USUAL_CONCURRENCY};
use crate::recipe::Recipe;
use crate::registry::{Bundle, Registry, Status};
use crate::store::atomic;
use crate::{log, report};

pub fn report(options: &Options, output: Option<&Path>) -> Result<()> {
    let recipe = Recipe::load(&options.recipe, &[])?;
    let (steps, _) = phase::run(
        &recipe,
        &Request { dry_run: true, ..Request::new(&options.artifacts, options.threads()) },
    )?;
    let mut staged = Vec::new();
    for entry in Registry::new(&options.artifacts).leaderboard(None) {
        if entry.status != Status::TornDown && (entry.selected || !entry.channels.is_empty()) {
            let mut bundle = Bundle::open(&entry.path)?;
            if bundle.evidence.load.is_empty() {
                let measured = task_texts(options, &bundle)
                    .and_then(|texts| levels(options, &bundle, texts, 100, &USUAL_CONCURRENCY));
                bundle.evidence.load = measured
                    .inspect_err(|error| log::warn(format_args!("{} is not profiled: {error:#}", entry.name)))
                    .unwrap_or_default();
            }
            staged.push((entry, bundle.evidence));
        }
    }
    let path = output.map_or_else(|| options.artifacts.join("report.html"), Path::to_owned);
    atomic::write(&path, report::page(&recipe, &steps, &staged, &options.artifacts))?;
    options.present(&json!({"path": std::path::absolute(&path)?}), || format!("wrote {}\n", path.display()))
}
