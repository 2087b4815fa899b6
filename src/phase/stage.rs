//! `stage`: an artifact that passes every gate becomes a bundle, and its name comes to stand for that version.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::work::Finished;
use super::{Context, Inputs, Job, Phase, Step, StepId, calibrate, export, prepare, train, validate};
use crate::error::{Rejected, bad_input};
use crate::export::Manifest;
use crate::log;
use crate::measure::Timed;
use crate::measure::gates::{self, Verdict};
use crate::recipe::{Artifact, DRIFT_FIGURES, Head, Lane};
use crate::registry::signature::{self, Signer};
use crate::registry::{Bundle, Evidence, Registry, Selection, Version, card};
use crate::store::{self, Digest, atomic};
use crate::task::Schema;
use crate::task::metrics::Gold;

const STAGED: &str = "staged.json";

pub struct Stage<'a>(pub Artifact<'a>);

#[derive(Serialize, Deserialize)]
struct Staged {
    digest: Digest,
    evidence: Digest,
    signature: Digest,
}

/// Where a finished step put its bundle, if it is a `stage`.
pub fn bundle(artifacts: &Path, id: &StepId, finished: &Finished) -> Option<PathBuf> {
    let staged: Staged = store::read_json(&finished.folder.join(STAGED)).ok()?;
    std::path::absolute(Registry::new(artifacts).path(&Version::new(&id.name, &staged.digest))).ok()
}

impl Stage<'_> {
    fn prepared(&self, context: &Context) -> Result<prepare::Report> {
        context.read(&Phase::Prepare.of(&self.0.model.task), prepare::REPORT)
    }

    /// Without the verdicts and the card's digest.
    fn evidence(&self, context: &Context, manifest: &Manifest, digest: Digest) -> Result<Evidence> {
        let artifact = self.0;
        let earlier = Registry::new(context.artifacts).history(&Version::new(artifact, &digest))?;
        let rule = match manifest.spec.schema {
            Schema::Label { .. } => "accuracy: rows whose label is exactly right",
            Schema::Labels { .. } => "micro_f1: exact labels",
            Schema::Fields { .. } if manifest.spec.head == Head::Spans && self.prepared(context)?.offsets => {
                "micro_f1: exact (start, end, label) spans"
            }
            Schema::Fields { .. } => "micro_f1: exact (field, value) pairs, as a multiset",
        };
        let (mut details, timed): (validate::Details, Timed) = (
            context.read(&Phase::Validate.of(artifact), validate::DETAILS)?,
            context.read(&Phase::Calibrate.of(artifact), calibrate::CALIBRATION)?,
        );
        let (Timed { calibration, plan, mut outcomes, levels }, (judged_on, rows)) =
            (timed, prepare::judged_set(artifact.task));
        if artifact.task.private {
            details.drift.leave_out_texts();
            outcomes
                .iter_mut()
                .flat_map(|outcome| &mut outcome.error)
                .for_each(|error| *error = "failed".into());
        }
        Ok(Evidence {
            format_version: Evidence::VERSION,
            name: artifact.to_string(),
            card_sha256: digest.clone(),
            digest,
            signer: Signer::own()?.public().fingerprint(),
            created: log::now(),
            toolkit: env!("CARGO_PKG_VERSION").into(),
            recipe_sha256: context.recipe.source.digest(),
            data: self.prepared(context)?.files,
            origin: manifest.origin.clone(),
            files: manifest.files.clone(),
            runtime: context.finished[&Phase::Calibrate.of(artifact)].inputs.get("the runtime")?,
            host: context.finished[&Phase::Calibrate.of(artifact)].inputs.get("host")?,
            lane: artifact.lane(),
            judged_on: judged_on.into(),
            rule: rule.into(),
            metrics: context.read(&Phase::Validate.of(artifact), validate::METRICS)?,
            sets: details.sets,
            drift: details.drift,
            calibration,
            plan,
            load: levels,
            gates: Vec::new(),
            training: context.read(&Phase::Train.of(artifact.model_name), train::REPORT)?,
            seed_group: artifact
                .model
                .seed_group
                .as_ref()
                .map(|group| format!("{group}.{}", artifact.export)),
            rows_sha256: Digest::of_json(
                &context
                    .read::<Gold>(&Phase::Prepare.of(&artifact.model.task), rows)?
                    .rows
                    .iter()
                    .map(|row| (&row.text, row.answer.placed_items()))
                    .collect::<Vec<_>>(),
            ),
            row_counts: details.row_counts,
            requests: outcomes,
            earlier,
        })
    }

    fn judge(&self, evidence: &Evidence) -> Vec<Verdict> {
        let mut verdicts = gates::judge(&self.0.gates(), &evidence.metrics, &evidence.calibration);
        for verdict in &mut verdicts {
            verdict.advisory =
                evidence.lane == Lane::Performance && DRIFT_FIGURES.contains(&verdict.gate.as_str());
        }
        verdicts.extend(
            self.0
                .task
                .sets
                .iter()
                .flat_map(|(name, set)| gates::judge_set(name, &set.gates, evidence.sets.get(name))),
        );
        verdicts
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
        let (artifact, signer) =
            (self.0, if context.read_only { Signer::existing()? } else { Some(Signer::own()?) });
        let set_gates: BTreeMap<_, _> =
            artifact.task.sets.iter().map(|(name, set)| (name, &set.gates)).collect();
        Ok(Inputs::new(1)
            .with("the exported files", context.digest(&Phase::Export.of(artifact), export::BUNDLE))
            .with("the metrics", context.digest(&Phase::Validate.of(artifact), ""))
            .with("the calibration", context.digest(&Phase::Calibrate.of(artifact), calibrate::CALIBRATION))
            .with("the training report", context.digest(&Phase::Train.of(artifact.model_name), train::REPORT))
            .with("data", self.prepared(context)?.files)
            .with("the signing key", signer.map(|signer| signer.public().fingerprint()))
            .with("lane", artifact.lane())
            .with("private", artifact.task.private)
            .with("the sweep", &artifact.model.seed_group)
            .with("sets", set_gates)
            .with("gates", artifact.gates()))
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
            let papers = card.len() + evidence.to_text()?.len();
            evidence.calibration.size_mib = ((files_mib + store::mib(papers as u64)) * 1e3).ceil() / 1e3;
            evidence.gates = self.judge(&evidence);
            card = card::render(&manifest, &evidence);
        }
        evidence.card_sha256 = Digest::of(&card);

        let missed = |advisory: bool| {
            evidence
                .gates
                .iter()
                .filter(move |one| !one.passed && one.advisory == advisory)
                .map(Verdict::to_string)
        };
        missed(true).for_each(|advice| {
            log::warn(format_args!("stage {artifact}: {advice}; in the performance lane this only advises"))
        });
        let failed: Vec<String> = missed(false).collect();
        if !failed.is_empty() {
            return Err(Rejected(format!("gate failed: {}", failed.join("; "))).into());
        }
        let path = Registry::new(context.artifacts).stage(&exported, &card, &evidence, &Signer::own()?)?;
        log::info(format_args!("stage {artifact}: passed every gate; the bundle is {}", path.display()));
        let staged = Staged {
            digest: evidence.digest,
            evidence: Digest::of_file(&path.join(Evidence::FILE))?,
            signature: Digest::of_file(&path.join(signature::FILE))?,
        };
        atomic::write_json(&job.folder.join(STAGED), &staged)
    }

    fn effects_stand(&self, context: &Context, finished: &Finished) -> bool {
        let intact = || -> Result<bool> {
            let staged: Staged = store::read_json(&finished.folder.join(STAGED))?;
            let Bundle { path, manifest, evidence } =
                Bundle::open(&Registry::new(context.artifacts).path(&Version::new(self.0, &staged.digest)))?;
            manifest.verify(&path, |file| context.digests.of_file(file))?;
            let papers = [
                (Evidence::FILE, staged.evidence),
                (signature::FILE, staged.signature),
                (card::FILE, evidence.card_sha256),
            ];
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
