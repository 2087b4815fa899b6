//! `stage`: an artifact that passes every gate becomes a bundle, and its name comes to stand for that version.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::work::Finished;
use super::{Context, Inputs, Job, Phase, Step, StepId, calibrate, export, prepare, train, validate};
use crate::error::{Rejected, bad_input};
use crate::export::Manifest;
use crate::log;
use crate::measure::gates::{self, Verdict};
use crate::recipe::{Artifact, Head};
use crate::registry::{Bundle, Evidence, Registry, Selection, card};
use crate::runtime::Runtime;
use crate::store::{self, Digest, atomic};
use crate::task::Schema;

const STAGED: &str = "staged.json";

pub struct Stage<'a>(pub Artifact<'a>);

#[derive(Serialize, Deserialize)]
struct Staged {
    digest: Digest,
    evidence: Digest,
}

impl Stage<'_> {
    fn prepared(&self, context: &Context) -> Result<prepare::Report> {
        context.read(&Phase::Prepare.of(&self.0.model.task), prepare::REPORT)
    }

    /// Without the verdicts and the card's digest.
    fn evidence(&self, context: &Context, manifest: &Manifest, digest: Digest) -> Result<Evidence> {
        let artifact = self.0;
        let earlier = Bundle::open(&Registry::new(context.artifacts).path(&manifest.name, &digest));
        let rule = match manifest.spec.schema {
            Schema::Label { .. } => "accuracy: rows whose label is exactly right",
            Schema::Labels { .. } => "micro_f1: exact labels",
            Schema::Fields { .. } if manifest.spec.head == Head::Spans && self.prepared(context)?.offsets => {
                "micro_f1: exact (start, end, label) spans"
            }
            Schema::Fields { .. } => "micro_f1: exact (field, value) pairs, as a multiset",
        };
        Ok(Evidence {
            format_version: Evidence::VERSION,
            name: artifact.to_string(),
            card_sha256: digest.clone(),
            digest,
            created: log::now(),
            toolkit: env!("CARGO_PKG_VERSION").into(),
            judged_on: prepare::judged_set(artifact.task).0.into(),
            rule: rule.into(),
            metrics: context.read(&Phase::Validate.of(artifact), validate::METRICS)?,
            calibration: context.read(&Phase::Calibrate.of(artifact), calibrate::CALIBRATION)?,
            gates: Vec::new(),
            runtime: Runtime::of(artifact.export).version(true)?,
            host: context.host.clone(),
            data: self.prepared(context)?.files,
            training: context.read(&Phase::Train.of(artifact.model_name), train::REPORT)?,
            earlier: earlier.map(|bundle| bundle.evidence.into_history()).unwrap_or_default(),
        })
    }
}

impl Step for Stage<'_> {
    fn id(&self) -> StepId {
        Phase::Stage.of(self.0)
    }

    fn needs(&self) -> Vec<StepId> {
        let own = [Phase::Export, Phase::Validate, Phase::Calibrate].map(|phase| phase.of(self.0));
        [Phase::Prepare.of(&self.0.model.task), Phase::Train.of(self.0.model_name)]
            .into_iter()
            .chain(own)
            .collect()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        Ok(validate::measured_inputs(context, self.0, 1)?
            .with("the metrics", context.digest(&Phase::Validate.of(self.0), validate::METRICS))
            .with("the calibration", context.digest(&Phase::Calibrate.of(self.0), calibrate::CALIBRATION))
            .with("the training report", context.digest(&Phase::Train.of(self.0.model_name), train::REPORT))
            .with("data", self.prepared(context)?.files)
            .with("gates", self.0.gates()))
    }

    /// A gate on the main metric that this task does not have could only ever fail.
    fn check(&self, context: &Context) -> Result<()> {
        let (has, lacks) = if self.prepared(context)?.one_label {
            ("accuracy", "micro_f1")
        } else {
            ("micro_f1", "accuracy")
        };
        let Some(keys) = self.0.gate_keys(lacks) else { return Ok(()) };
        let place = context.recipe.source.place(&keys.iter().map(String::as_str).collect::<Vec<_>>());
        Err(bad_input(format!("{place}: this task has no `{lacks}`"), format!("its main metric is `{has}`")))
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let (artifact, exported) = (self.0, context.path(&Phase::Export.of(self.0), export::BUNDLE));
        let manifest = Manifest::read(&exported)?;
        let mut evidence =
            self.evidence(context, &manifest, Digest::of_file(&exported.join(Manifest::FILE))?)?;

        // The size covers the card and the evidence, which state it: one draft of them gives their length.
        let (files_mib, mut card) = (evidence.calibration.size_mib, String::new());
        for _ in 0..2 {
            let papers = card.len() + serde_json::to_string_pretty(&evidence)?.len();
            evidence.calibration.size_mib =
                ((files_mib + papers as f64 / f64::from(1 << 20)) * 1e3).ceil() / 1e3;
            evidence.gates = gates::judge(&artifact.gates(), &evidence.metrics, &evidence.calibration);
            card = card::render(&manifest, &evidence);
        }
        evidence.card_sha256 = Digest::of(&card);

        let failed: Vec<String> =
            evidence.gates.iter().filter(|verdict| !verdict.passed).map(Verdict::to_string).collect();
        if !failed.is_empty() {
            return Err(Rejected(format!("gate failed: {}", failed.join("; "))).into());
        }
        let path = Registry::new(context.artifacts).stage(&exported, &card, &evidence)?;
        log::info(format_args!("stage {artifact}: passed every gate; the bundle is {}", path.display()));
        let staged =
            Staged { digest: evidence.digest, evidence: Digest::of_file(&path.join(Evidence::FILE))? };
        atomic::write_json(&job.folder.join(STAGED), &staged)
    }

    fn effects_stand(&self, context: &Context, finished: &Finished) -> bool {
        let intact = || -> Result<bool> {
            let staged: Staged = store::read_json(&finished.folder.join(STAGED))?;
            let Bundle { path, manifest, evidence } =
                Bundle::open(&Registry::new(context.artifacts).path(&self.0.to_string(), &staged.digest))?;
            manifest.verify(&path, |file| context.digests.of_file(file))?;
            let papers = [(Evidence::FILE, staged.evidence), (card::FILE, evidence.card_sha256)];
            Ok(papers.iter().all(|(file, digest)| context.digests.matches(&path.join(file), digest)))
        };
        intact().unwrap_or(false)
    }

    fn conclude(&self, context: &Context, finished: &Finished) -> Result<()> {
        let Staged { digest, .. } = store::read_json(&finished.folder.join(STAGED))?;
        Registry::new(context.artifacts)
            .select(&self.0.to_string(), Selection { digest, settings: self.0.settings_digest() })
    }
}
