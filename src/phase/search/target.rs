//! An export that a candidate must pass in, and its gates on size and speed.

use anyhow::Result;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store as store;

use crate::measure::Benchmark;
use crate::measure::gates::{self, GateResult};
use crate::phase::calibrate::{self, Calibrate};
use crate::phase::export::Export;
use crate::phase::prepare::{self, HeldOut};
use crate::pipeline::{Context, Phase, Step, run_nested};
use crate::recipe::{Abstain, Artifact, Gates, Metric, Recipe};
use crate::registry::Evidence;

/// What the card and the evidence are taken to add to a bundle, where no gate hangs on it.
const USUAL_METADATA_MIB: f64 = 0.125;
/// The share of a size gate that is kept free for the figures of later measurements, and of a generator's other prompts.
const SPARE: f64 = 0.005;

#[derive(Clone)]
pub struct Target {
    pub export: Export,
    pub calibrate: Calibrate,
    pub gates: Gates,
    /// The rows that the evidence will be about.
    judged_on: HeldOut,
}

impl Target {
    pub fn new(recipe: &Recipe, artifact: Artifact) -> Self {
        let calibrate = Calibrate::new(recipe, artifact);
        let judged_on = calibrate.judged_on;
        let mut gates = artifact.gates();
        gates.retain(|metric, _| !metric.is_quality());
        let mut export = Export::new(recipe, artifact);
        // Candidates never abstain, but hold the file that abstaining by novelty will need.
        export.private &= export.abstain.take().and_then(Abstain::novelty).is_none();
        Self {
            export,
            calibrate: Calibrate { judged_on: HeldOut::Validation, ..calibrate },
            gates,
            judged_on,
        }
    }

    pub fn most_mib(&self) -> Option<f64> {
        self.gates.get(&Metric::SizeMib)?.max
    }

    /// Whether it has a gate on time or memory.
    pub fn is_timed(&self) -> bool {
        self.gates.keys().any(|metric| *metric != Metric::SizeMib)
    }

    /// Room for the card and the evidence. Of the test set, this reads only how many rows and slices it has, and it is
    /// rounded so that a few more of them start no new search.
    pub fn metadata_mib(&self, context: &Context) -> Result<f64> {
        let Some(most) = self.most_mib() else { return Ok(USUAL_METADATA_MIB) };
        let step = self.export.name.step(Phase::Prepare);
        let prepared: prepare::Report = context.read(&step, prepare::REPORT)?;
        let judged: Gold = context.read(&step, self.judged_on.file())?;
        let validation: Gold = context.read(&step, prepare::VALIDATION)?;
        let slices: usize = judged.slices.values().map(|values| values.len()).sum();
        let sets = prepared.splits.len().saturating_sub(3);
        let requests = self.calibrate.measure.requests;
        let bytes = Evidence::expected_bytes(&validation.rows, judged.rows.len(), sets + slices, requests)
            + serde_json::to_vec(&prepared.descriptions)?.len();
        Ok(store::mib(bytes.next_multiple_of(16 << 10) as u64) + SPARE * most)
    }

    /// Exports a trained model, and times it too if `times`.
    pub fn measure(&self, model: &str, times: bool, context: &mut Context) -> Result<Benchmark> {
        let mut export = self.export.clone();
        export.name.model = model.into();
        run_nested(&export, context)?;
        let size_mib = store::mib(store::size(&export.name.bundle(context)));
        let mut benchmark = Benchmark { size_mib, ..Benchmark::default() };
        if times {
            let calibrate = Calibrate { name: export.name, ..self.calibrate.clone() };
            run_nested(&calibrate, context)?;
            benchmark = context.read(&calibrate.id(), calibrate::BENCHMARK)?;
        }
        benchmark.size_mib += self.metadata_mib(context)?;
        Ok(benchmark)
    }

    /// How far it is over its size gate, or under it if negative.
    pub fn excess_mib(&self, benchmark: &Benchmark) -> f64 {
        self.most_mib().map_or(f64::MIN, |most| benchmark.size_mib - most)
    }

    /// The gates that it fails, each with the words for that.
    pub fn misses(&self, benchmark: &Benchmark) -> Vec<(String, GateResult)> {
        let failed = gates::judge_benchmark(&self.gates, benchmark).into_iter().filter(|gate| !gate.passed);
        failed.map(|gate| (format!("{}: {gate}", self.export.name.export), gate)).collect()
    }
}
