//! Runs a recipe, and answers a text with one of its bundles:
//!
//!     cargo run --release --example train_and_predict -- recipes/default.toml "Where is my parcel?"

use anyhow::{Context, Result, ensure};
use toolkit::{Pipeline, Predictor};

fn main() -> Result<()> {
    let pipeline = Pipeline::enter();
    let [_, recipe, text] =
        Vec::from_iter(std::env::args()).try_into().ok().context("give a recipe and a text")?;
    let run = pipeline.run(recipe, "artifacts")?;
    ensure!(run.passed, "a step or a gate failed");
    let bundle = run.steps.iter().find_map(|step| step["bundle"].as_str()).context("nothing was staged")?;
    println!("{}", Predictor::load(bundle, 1)?.predict(&text)?);
    Ok(())
}
