//! `report`: the run on one page. It runs no model.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use toolkit_store::atomic;

use super::args::Options;
use super::output::present;
use crate::phase;
use crate::pipeline::Request;
use crate::recipe::Recipe;
use crate::registry::{Bundle, Registry, Status};
use crate::report;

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
        let evidence = Bundle::open(&entry.path)?.evidence;
        staged.push((entry, evidence));
    }
    let path = output.map_or_else(|| options.artifacts.join("report.html"), Path::to_owned);
    atomic::write(&path, report::page(&recipe, &steps, &staged, &options.artifacts))?;
    let json = json!({"path": std::path::absolute(&path)?});
    present(options, &json, || format!("wrote {}\n", path.display()))
}
