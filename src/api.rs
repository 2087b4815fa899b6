//! The library's public face. All else is private, since what is public must keep working.

use std::path::Path;

use anyhow::Result;
use toolkit_runtime::error::Exit;
use toolkit_runtime::text::pieces::without_marks;

use crate::phase;
use crate::pipeline::Request;
use crate::recipe::Recipe;
use crate::registry::Bundle;
use crate::registry::signature::Trust;
use crate::runtime::worker;

/// A bundle, loaded in the runtime that it was proven in.
///
/// ```no_run
/// let mut model = toolkit::Predictor::load("artifacts/channels/intent/production", 1)?;
/// println!("{}", model.predict("Where is my parcel?")?["label"]);
/// # Ok::<(), anyhow::Error>(())
/// ```
pub struct Predictor(toolkit_runtime::Predictor);

impl Predictor {
    /// Checks the bundle folder against its signature and its manifest, and loads it to run on `threads` threads.
    pub fn load(bundle: impl AsRef<Path>, threads: usize) -> Result<Self> {
        Bundle::open(bundle.as_ref())?.load(&Trust::of(&[])?, threads.max(1)).map(Self)
    }

    /// The object that `toolkit predict` prints for this text.
    pub fn predict(&mut self, text: &str) -> Result<serde_json::Value> {
        self.0.predict_json(&without_marks(text), 0)
    }

    /// The same for a model that was trained on several text columns: each column's name, and its text.
    pub fn predict_texts(&mut self, texts: &[(&str, &str)]) -> Result<serde_json::Value> {
        self.0.predict_json(&self.0.joined(texts)?, 0)
    }
}

/// Runs recipes, as `toolkit phase all` does.
pub struct Pipeline(());

/// What a run did.
#[non_exhaustive]
pub struct Run {
    /// Whether every step finished and every gate held.
    pub passed: bool,
    /// The `steps` that `toolkit phase all --json` prints.
    pub steps: Vec<serde_json::Value>,
}

impl Pipeline {
    /// Call this first in `main`. Exports are measured in fresh copies of the running program, and in such a copy
    /// this does that work and does not return.
    pub fn enter() -> Self {
        if std::env::var_os(worker::IS_COPY).is_some() {
            std::process::exit(crate::cli::run() as i32);
        }
        Self(())
    }

    /// Runs whatever is stale, with results under `artifacts` and progress on standard error. A step that fails is
    /// told of in the result; a recipe that cannot be read is the error.
    pub fn run(&self, recipe: impl AsRef<Path>, artifacts: impl AsRef<Path>) -> Result<Run> {
        let request = Request::new(artifacts.as_ref(), toolkit_runtime::host::cores());
        let (steps, exit) = phase::run(&Recipe::load(recipe.as_ref(), &[])?, &request)?;
        Ok(Run {
            passed: exit == Exit::Done,
            steps: steps.iter().map(|step| serde_json::json!(step)).collect(),
        })
    }
}
