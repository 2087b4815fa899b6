//! `report`: the run on one page. An artifact that was never measured under load is measured now.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use toolkit_store::{atomic, log};

use super::args::Options;
use super::output::present;
use super::profile::{measure_levels, recipe_texts};
use crate::measure::Level;
use crate::phase::{self, USUAL_CONCURRENCY};
use crate::pipeline::Request;
use crate::recipe::Recipe;
use crate::registry::{Bundle, Registry, Status};
use crate::report;

const REQUESTS_PER_LEVEL: usize = 100;

pub fn report(options: &Options, output: Option<&Path>) -> Result<()> {
    let recipe = Recipe::load(&options.recipe, &[])?;
    let request = Request { dry_run: true, ..Request::new(&options.artifacts, options.threads()) };
    let (steps, _) = phase::run(&recipe, &request)?;
    let mut staged = Vec::new();
    for entry in Registry::new(&options.artifacts).leaderboard(None) {
        let in_use = entry.selected || !entry.channels.is_empty();
        if !in_use || entry.status == Status::TornDown {
            continue;
        }
        let mut bundle = Bundle::open(&entry.path)?;
        if bundle.evidence.load.is_empty() {
            match measure_load(options, &bundle) {
                Ok(levels) => bundle.evidence.load = levels,
                Err(error) => log::warn(format_args!("{} is not profiled: {error:#}", entry.name)),
            }
        }
        staged.push((entry, bundle.evidence));
    }
    let path = output.map_or_else(|| options.artifacts.join("report.html"), Path::to_owned);
    atomic::write(&path, report::page(&recipe, &steps, &staged, &options.artifacts))?;
    let json = json!({"path": std::path::absolute(&path)?});
    present(options, &json, || format!("wrote {}\n", path.display()))
}

fn measure_load(options: &Options, bundle: &Bundle) -> Result<Vec<Level>> {
    let texts = recipe_texts(options, bundle)?;
    measure_levels(options, bundle, texts, REQUESTS_PER_LEVEL, &USUAL_CONCURRENCY)
}
