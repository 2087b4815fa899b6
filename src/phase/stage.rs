//! `stage`: an artifact that passes every gate becomes a bundle, and its name comes to stand for that version.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, rejected};
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::novelty::Novelty;
use toolkit_runtime::schema::Schema;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::{self as store, atomic, log};

use super::artifact::{ArtifactName, BUNDLE, HOST, RUNTIME};
use super::export::ABSTENTION;
use super::prepare::{self, HeldOut};
use super::{calibrate, evaluate, train, validate};
use crate::export;
use crate::measure::Timed;
use crate::measure::gates::{self, GateResult};
use crate::pipeline::{Context, Finished, Inputs, Job, Phase, Step, StepId};
use crate::recipe::{Artifact, Gates, Lane, Metric, Recipe};
use crate::registry::signature::{self, Signer};
use crate::registry::{Bundle, Evidence, Registry, Selection, Version, card};

const VERSION: u32 = 8;
const STAGED: &str = "staged.json";

#[derive(Serialize)]
pub struct Stage {
    /// Names the step's folder.
    #[serde(skip)]
    name: ArtifactName,
    judged_on: HeldOut,
    lane: Lane,
    private: bool,
    #[serde(rename = "the sweep")]
    seed_group: Option<String>,
    gates: Gates,
    /// The gates of each further set.
    sets: BTreeMap<String, Gates>,
    slice_gates: BTreeMap<String, Gates>,
    /// The evidence names the recipe that staged it. A comment in the recipe is no reason to stage again.
    #[serde(skip)]
    recipe_sha256: Digest,
    /// Is not in the result: `conclude` notes it, after a fresh step too.
    #[serde(skip)]
    settings_digest: Digest,
    /// Only for a message: the recipe's file, line and key of each gate.
    #[serde(skip)]
    gate_places: BTreeMap<Metric, String>,
}

#[derive(Serialize, Deserialize)]
struct Staged {
    digest: Digest,
    evidence: Digest,
    signature: Digest,
}

impl Stage {
    pub fn new(recipe: &Recipe, artifact: Artifact) -> Self {
        let gates = artifact.gates();
        let mut gate_places = BTreeMap::new();
        for &metric in gates.keys() {
            let keys = artifact.gate_keys(metric).unwrap_or_default();
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            gate_places.insert(metric, recipe.source.place(&keys));
        }
        Self {
            name: artifact.into(),
            judged_on: HeldOut::judged(artifact.task),
            lane: artifact.lane(),
            private: artifact.task.private,
            seed_group: artifact.model.seed_group.clone(),
            gates,
            sets: artifact.task.sets.iter().map(|(name, set)| (name.clone(), set.gates.clone())).collect(),
            slice_gates: artifact.task.slice_gates.clone(),
            recipe_sha256: recipe.source.digest(),
            settings_digest: artifact.settings_digest(),
            gate_places,
        }
    }

    fn prepared(&self, context: &Context) -> Result<prepare::Report> {
        context.read(&self.name.step(Phase::Prepare), prepare::REPORT)
    }

    fn is_judged_on_names(&self, prepared: &prepare::Report) -> bool {
        prepared.validates_on_names && self.judged_on == HeldOut::Validation
    }

    /// The default gates that fail. Names are always trained on, and say nothing of use.
    fn useless(&self, evidence: &Evidence) -> Vec<(GateResult, String)> {
        if evidence.judged_on == Evidence::NAMES {
            return Vec::new();
        }
        gates::judge_usefulness(&self.gates, &evidence.metrics, evidence.abstention.is_some())
    }

    fn bundle_path(&self, artifacts: &Path, digest: &Digest) -> PathBuf {
        Registry::new(artifacts).path(&Version::new(&self.name, digest))
    }

    /// Without the gates' results and the card's digest.
    fn evidence(&self, context: &Context, manifest: &Manifest, digest: Digest) -> Result<Evidence> {
        let earlier = Registry::new(context.artifacts).history(&Version::new(&self.name, &digest))?;
        let prepared = self.prepared(context)?;
        let validated = self.name.step(Phase::Validate);
        let calibrated = self.name.step(Phase::Calibrate);
        let mut details: validate::Details = context.read(&validated, validate::DETAILS)?;
        let Timed { benchmark, plan, mut outcomes, levels } =
            context.read(&calibrated, calibrate::BENCHMARK)?;
        if self.private {
            details.drift.leave_out_texts();
            for error in outcomes.iter_mut().flat_map(|outcome| &mut outcome.error) {
                *error = "failed".into();
            }
        }
        let evaluated = self.name.step(Phase::Evaluate);
        let exported = self.name.step(Phase::Export);
        let gold: Gold = context.read(&self.name.step(Phase::Prepare), self.judged_on.file())?;
        let is_judged_on_names = self.is_judged_on_names(&prepared);
        let signer = Signer::own()?.public();
        let measured = &context.finished[&calibrated].inputs;
        Ok(Evidence {
            format_version: Evidence::VERSION,
            name: self.name.to_string(),
            card_sha256: digest.clone(),
            digest,
            signer: signer.fingerprint(),
            signer_key: Some(signer.to_base64()),
            // Versions are ordered by this, and several can be staged within a second.
            created: format!("{:.3}", jiff::Timestamp::now()),
            toolkit: env!("CARGO_PKG_VERSION").into(),
            recipe_sha256: self.recipe_sha256.clone(),
            judged_on: if is_judged_on_names { Evidence::NAMES } else { self.judged_on.name() }.into(),
            data: prepared.files,
            model_labelled: prepared.model_labelled,
            descriptions: prepared.descriptions.into_iter().filter(|(_, text)| !text.is_empty()).collect(),
            origin: manifest.origin.clone(),
            files: manifest.files.clone(),
            fallbacks: export::fallbacks(
                &Model::read_architecture(&self.name.bundle(context))?,
                manifest.export,
            ),
            runtime: measured.get(RUNTIME)?,
            host: measured.get(HOST)?,
            lane: self.lane,
            rule: scoring_rule(manifest, prepared.offsets).into(),
            metrics: context.read(&validated, validate::METRICS)?,
            sets: details.sets,
            abstention: if context.path(&exported, ABSTENTION).exists() {
                context.read(&exported, ABSTENTION)?
            } else {
                None
            },
            tally: (!is_judged_on_names).then_some(details.tally),
            drift: details.drift,
            trimming: if context.path(&evaluated, evaluate::TRIMMING).exists() {
                context.read(&evaluated, evaluate::TRIMMING)?
            } else {
                None
            },
            benchmark,
            plan,
            load: levels,
            gates: Vec::new(),
            training: context.read(&self.name.step(Phase::Train), train::REPORT)?,
            seed_group: self.seed_group.as_ref().map(|group| format!("{group}.{}", self.name.export)),
            rows_sha256: Evidence::rows_digest(&gold.rows),
            row_keys: Evidence::spell_keys(&gold.rows).filter(|_| !self.private),
            row_counts: details.row_counts,
            checks: details.checks,
            requests: outcomes,
            earlier,
        })
    }

    fn judge(&self, evidence: &Evidence) -> Vec<GateResult> {
        let mut results = gates::judge(&self.gates, &evidence.metrics, &evidence.benchmark);
        for result in &mut results {
            result.advisory = self.lane == Lane::Performance && result.metric().is_some_and(Metric::is_drift);
        }
        for (set, gates) in &self.sets {
            results.extend(gates::judge_set(set, gates, evidence.sets.get(set)));
        }
        for (key, gates) in &self.slice_gates {
            results.extend(gates::judge_slices(key, gates, &evidence.metrics.first.metrics.slices));
        }
        results.extend(self.useless(evidence).into_iter().map(|(result, _)| result));
        results
    }

    /// Fills in the gates' results and the card's digest, and returns the card.
    fn judge_and_render(&self, manifest: &Manifest, evidence: &mut Evidence) -> Result<String> {
        let files_mib = evidence.benchmark.size_mib;
        let mut card = String::new();
        // The size covers the card and the evidence, which state it: one draft of them gives their length.
        for _ in 0..2 {
            let metadata = card.len() + evidence.to_text()?.len();
            evidence.benchmark.size_mib = ((files_mib + store::mib(metadata as u64)) * 1e3).ceil() / 1e3;
            evidence.gates = self.judge(evidence);
            card = card::render(manifest, evidence);
        }
        evidence.card_sha256 = Digest::of(&card);
        Ok(card)
    }

    fn refuse_if_failed(&self, evidence: &Evidence) -> Result<()> {
        let useless = self.useless(evidence);
        let written = &evidence.gates[..evidence.gates.len() - useless.len()];
        let mut failed = Vec::new();
        for result in written.iter().filter(|result| !result.passed) {
            if result.advisory {
                log::warn(format_args!("{}: {result}; in the performance lane this only advises", self.id()));
            } else {
                failed.push(result.to_string());
            }
        }
        for (result, advice) in useless {
            if result.advisory {
                log::warn(format_args!("{}: {advice}", self.id()));
            } else {
                failed.push(advice);
            }
        }
        if failed.is_empty() { Ok(()) } else { Err(rejected(format!("gate failed: {}", failed.join("; ")))) }
    }

    fn tell_what_is_disclosed(&self, manifest: &Manifest, evidence: &Evidence) {
        let id = self.id();
        if !self.private {
            let quoted = evidence.drift.rows.len();
            log::info(format_args!(
                "{id}: the bundle shows which words the training rows have, and its evidence quotes {quoted} {} texts; \
                 `private = true` limits that",
                evidence.judged_on
            ));
            return;
        }
        let warn = |disclosure: &str| log::warn(format_args!("{id}: the task is private, but {disclosure}"));
        if evidence.trimming.is_some() {
            warn(
                "a trimmed vocabulary shows which rare tokens the training rows have; vocabulary = \"full\" does not",
            );
        }
        if manifest.files.contains_key(Novelty::FILE) {
            warn("novelty.json shows which words the training rows have; only `abstain.novelty` needs it");
        }
        if !evidence.metrics.first.metrics.slices.is_empty() {
            warn("the evidence and the report name each value of its `slices`");
        }
    }

    fn is_intact(&self, context: &Context, finished: &Finished) -> Result<bool> {
        let staged: Staged = store::read_json(&finished.folder.join(STAGED))?;
        let Bundle { path, manifest, evidence } =
            Bundle::open(&self.bundle_path(context.artifacts, &staged.digest))?;
        manifest.verify(&path, |file| context.digests.of_file(file))?;
        let metadata = [
            (Evidence::FILE, staged.evidence),
            (signature::FILE, staged.signature),
            (card::FILE, evidence.card_sha256),
        ];
        Ok(metadata.iter().all(|(file, digest)| context.digests.matches(&path.join(file), digest)))
    }
}

/// What the main metric counts.
fn scoring_rule(manifest: &Manifest, rows_have_offsets: bool) -> &'static str {
    let marks_spans = manifest.head.kind().reads() == Reads::EachToken;
    match manifest.head.schema() {
        Schema::Label { .. } => "accuracy: rows whose label is exactly right",
        Schema::Labels { .. } => "micro_f1: exact labels",
        Schema::Fields { .. } if marks_spans && rows_have_offsets => {
            "micro_f1: exact (start, end, label) spans"
        }
        Schema::Fields { .. } => "micro_f1: exact (field, value) pairs, as a multiset",
        Schema::Record { .. } if rows_have_offsets => "joint_f1: exact labels and (start, end, label) spans",
        Schema::Record { .. } => "joint_f1: exact labels and (field, value) pairs, as a multiset",
    }
}

impl Step for Stage {
    fn id(&self) -> StepId {
        self.name.step(Phase::Stage)
    }

    fn needs(&self) -> Vec<StepId> {
        let phases =
            [Phase::Prepare, Phase::Train, Phase::Evaluate, Phase::Export, Phase::Validate, Phase::Calibrate];
        phases.map(|phase| self.name.step(phase)).into()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let signer = if context.read_only { Signer::existing()? } else { Some(Signer::own()?) };
        let prepared = self.prepared(context)?;
        let digest = |phase, prefix| context.digest(&self.name.step(phase), prefix);
        Ok(Inputs::new(VERSION, self)
            .with("the exported files", digest(Phase::Export, BUNDLE))
            .with("the metrics", digest(Phase::Validate, ""))
            .with("the calibration", digest(Phase::Calibrate, calibrate::BENCHMARK))
            .with("the training report", digest(Phase::Train, train::REPORT))
            .with("the cost of trimming", digest(Phase::Evaluate, evaluate::TRIMMING))
            .with("the threshold", digest(Phase::Export, ABSTENTION))
            .with("data", prepared.files)
            .with("the labels", prepared.descriptions)
            .with("the signing key", signer.map(|signer| signer.public().fingerprint())))
    }

    /// A gate on a metric that this task does not have could only ever fail, or mislead.
    fn check(&self, context: &Context) -> Result<()> {
        let prepared = self.prepared(context)?;
        let mut scores = self.gate_places.iter().filter(|(metric, _)| metric.needs_labelled_rows());
        if let Some((metric, place)) = scores.next().filter(|_| self.is_judged_on_names(&prepared)) {
            let message = format!("{place}: the task has no labelled rows to measure `{metric}` on");
            return Err(bad_input(message, "name a `test` file, or remove the gate"));
        }
        let has = Metric::main(prepared.columns.kind, prepared.one_label);
        let lacked = [Metric::Accuracy, Metric::MicroF1, Metric::JointF1].into_iter();
        let mut lacked = lacked.filter(|metric| *metric != has && has != Metric::JointF1);
        let Some((lacks, place)) = lacked.find_map(|metric| self.gate_places.get_key_value(&metric)) else {
            return Ok(());
        };
        Err(bad_input(format!("{place}: this task has no `{lacks}`"), format!("its main metric is `{has}`")))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let exported = self.name.bundle(context);
        let manifest = Manifest::read(&exported)?;
        let digest = Digest::of_file(&exported.join(Manifest::FILE))?;
        let mut evidence = self.evidence(context, &manifest, digest)?;
        let card = self.judge_and_render(&manifest, &mut evidence)?;
        self.refuse_if_failed(&evidence)?;
        let path = Registry::new(context.artifacts).stage(&exported, &card, &evidence, &Signer::own()?)?;
        log::info(format_args!("{}: passed every gate; the bundle is {}", self.id(), path.display()));
        if evidence.judged_on == Evidence::NAMES {
            log::warn(format_args!(
                "{}: it was judged on the labels' names, which it has learnt; a `test` file would show its accuracy",
                self.id()
            ));
        }
        self.tell_what_is_disclosed(&manifest, &evidence);
        let staged = Staged {
            digest: evidence.digest,
            evidence: Digest::of_file(&path.join(Evidence::FILE))?,
            signature: Digest::of_file(&path.join(signature::FILE))?,
        };
        atomic::write_json(&job.folder.join(STAGED), &staged)
    }

    fn effects_stand(&self, context: &Context, finished: &Finished) -> bool {
        self.is_intact(context, finished).unwrap_or(false)
    }

    fn conclude(&self, context: &Context, finished: &Finished) -> Result<()> {
        let Staged { digest, .. } = store::read_json(&finished.folder.join(STAGED))?;
        let selection = Selection { digest, settings: self.settings_digest.clone() };
        Registry::new(context.artifacts).select(&self.name.to_string(), selection)
    }

    fn bundle(&self, artifacts: &Path, finished: &Finished) -> Option<PathBuf> {
        let staged: Staged = store::read_json(&finished.folder.join(STAGED)).ok()?;
        std::path::absolute(self.bundle_path(artifacts, &staged.digest)).ok()
    }
}
