//! What the steps of one artifact share: its name, and what a measurement of it depends on.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use toolkit_runtime::choices::Export;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::manifest::Manifest;

use crate::pipeline::{Context, Inputs, Phase, StepId};
use crate::recipe::Artifact;
use crate::runtime;

/// The folder in which `export` leaves the files that will ship.
pub const BUNDLE: &str = "bundle";
/// The names under which a measurement's key holds where it was taken.
pub const RUNTIME: &str = "the runtime";
pub const HOST: &str = "host";
pub const CPU_FEATURES: &str = "the CPU's features";

#[derive(Clone)]
pub struct ArtifactName {
    pub task: String,
    pub model: String,
    pub export: Export,
    pub runtime: Runtime,
}

impl From<Artifact<'_>> for ArtifactName {
    fn from(artifact: Artifact) -> Self {
        Self {
            task: artifact.model.task.clone(),
            model: artifact.model_name.into(),
            export: artifact.export,
            runtime: artifact.runtime(),
        }
    }
}

impl fmt::Display for ArtifactName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.model, self.export)
    }
}

impl ArtifactName {
    /// The step of `phase` on the way to this artifact.
    pub fn step(&self, phase: Phase) -> StepId {
        match phase {
            Phase::Prepare => phase.of(&self.task),
            Phase::Train | Phase::Evaluate => phase.of(&self.model),
            Phase::Export | Phase::Validate | Phase::Calibrate | Phase::Stage => phase.of(self),
        }
    }

    pub fn bundle(&self, context: &Context) -> PathBuf {
        context.path(&self.step(Phase::Export), BUNDLE)
    }

    pub fn runtime_version(&self, context: &Context) -> Result<Option<String>> {
        version_of(self.runtime, context)
    }

    /// Adds what any measurement of the artifact depends on.
    pub fn measured(&self, context: &Context, inputs: Inputs) -> Result<Inputs> {
        let needs_native = Manifest::read(&self.bundle(context))?.needs_native;
        let runtime = if needs_native { Runtime::Native } else { self.runtime };
        Ok(inputs
            .with("the exported files", context.digest(&self.step(Phase::Export), BUNDLE))
            .with(RUNTIME, version_of(runtime, context)?)
            .with(HOST, &context.host))
    }
}

/// The runtime is fetched if need be. When only looking it is not, and may then have no version.
fn version_of(runtime: Runtime, context: &Context) -> Result<Option<String>> {
    let version = runtime::version(runtime, !context.read_only);
    if context.read_only { Ok(version.ok()) } else { version.map(Some) }
}
