//! `layers = "auto"`: the smallest cut of the full model that keeps its quality and meets the size and speed gates.
//! Each candidate is a model of a derived recipe, which has no test set, and its steps are cached like any other.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::{ORIGIN, REPORT, Report, SPEC, Train, start};
use crate::error::Rejected;
use crate::export::Origin;
use crate::measure::Calibration;
use crate::measure::gates::{self, Verdict};
use crate::phase::work::{Finished, Work};
use crate::phase::{Context, Inputs, Job, Phase, Step, StepId, calibrate, evaluate, export};
use crate::recipe::{Head, Layers, ModelSettings, QUALITY_FIGURES, Recipe, Vocabulary};
use crate::store::{self, atomic};
use crate::task::Spec;
use crate::{log, table};

const TOLERANCE: f64 = 0.01;
/// What the card and the evidence will add to a bundle.
const PAPERS_MIB: f64 = 0.125;

#[derive(Clone, Serialize, Deserialize)]
pub struct Candidate {
    name: String,
    /// The candidate that was trained: this one, or the one that its vocabulary was cut from.
    trained_as: String,
    layers: Vec<usize>,
    vocabulary: usize,
    validation: f64,
    /// Of the first export.
    #[serde(rename = "size_MiB")]
    size_mib: f64,
    latency_p50: Option<f64>,
    keeps_quality: bool,
    /// The limits that it breaks, and their summed distance, each as a share of its limit.
    misses: Vec<String>,
    distance: f64,
}

struct Search<'a> {
    outer: &'a Context<'a>,
    recipe: Recipe,
    finished: BTreeMap<StepId, Finished>,
    tolerance: f64,
    /// The full model comes first.
    candidates: Vec<Candidate>,
}

impl Search<'_> {
    fn measure(&mut self, name: String, model: ModelSettings, trained_as: Option<&str>) -> Result<Candidate> {
        self.recipe.models.insert(name.clone(), model);
        let (recipe, finished) = (&self.recipe, std::mem::take(&mut self.finished));
        let (model, mut context) = (
            &recipe.models[&name],
            Context { recipe, finished, host: self.outer.host.clone(), ..*self.outer },
        );
        settle(&mut context, &Train { name: &name, model })?;
        settle(&mut context, &evaluate::Evaluate { name: &name, model })?;
        let (report, origin): (Report, Origin) =
            (context.read(&Phase::Train.of(&name), REPORT)?, context.read(&Phase::Train.of(&name), ORIGIN)?);
        let (mut measured, mut failed) = (Vec::new(), Vec::new());
        for artifact in recipe.artifacts().filter(|artifact| artifact.model_name == name) {
            settle(&mut context, &export::Export(artifact))?;
            settle(&mut context, &calibrate::Calibrate(artifact))?;
            let mut calibration: Calibration =
                context.read(&Phase::Calibrate.of(artifact), calibrate::CALIBRATION)?;
            calibration.size_mib += PAPERS_MIB;
            let verdicts = gates::judge_calibration(&artifact.gates(), &calibration)
                .into_iter()
                .filter(|verdict| !verdict.passed);
            failed.extend(
                verdicts.map(|verdict| (format!("{}: {verdict}", artifact.export), distance(&verdict))),
            );
            measured.push(calibration);
        }
        let least =
            self.candidates.first().map_or(report.validation, |full| full.validation) - self.tolerance;
        let keeps_quality = report.validation >= least - 1e-12;
        if !keeps_quality {
            failed.push((
                format!("validation is {:.4}, min {least:.4}", report.validation),
                1.0 - report.validation / least,
            ));
        }
        self.finished = context.finished;
        let candidate = Candidate {
            trained_as: trained_as.unwrap_or(&name).into(),
            name,
            layers: origin.layers,
            vocabulary: report.vocabulary,
            validation: report.validation,
            size_mib: measured[0].size_mib,
            latency_p50: measured[0].latency_p50,
            keeps_quality,
            distance: failed.iter().map(|(_, distance)| distance).sum(),
            misses: failed.into_iter().map(|(miss, _)| miss).collect(),
        };
        self.candidates.push(candidate.clone());
        Ok(candidate)
    }

    fn folder(&self, name: &str) -> &std::path::Path {
        &self.finished[&Phase::Train.of(name)].folder
    }

    fn table(&self) -> String {
        let mut rows = vec![
            ["candidate", "layers", "tokens", "validation", "size MiB", "latency ms", ""]
                .map(String::from)
                .to_vec(),
        ];
        let mut candidates: Vec<&Candidate> = self.candidates.iter().collect();
        candidates.sort_by(|a, b| a.size_mib.total_cmp(&b.size_mib));
        rows.extend(candidates.into_iter().map(|one| {
            vec![
                one.name.clone(),
                one.layers.len().to_string(),
                one.vocabulary.to_string(),
                format!("{:.4}", one.validation),
                format!("{:.2}", one.size_mib),
                one.latency_p50.map_or("-".into(), |latency| format!("{latency:.2}")),
                if one.misses.is_empty() { "passes".into() } else { one.misses.join("; ") },
            ]
        }));
        table::render(&rows)
    }
}

fn distance(verdict: &Verdict) -> f64 {
    let Some(value) = verdict.value else { return 1.0 };
    let limit = verdict.limit.max.filter(|max| value > *max).or(verdict.limit.min).unwrap_or(value);
    (value - limit).abs() / limit.abs().max(1e-3)
}

fn settle(context: &mut Context, step: &dyn Step) -> Result<()> {
    let (id, inputs) = (step.id(), step.inputs(context)?);
    let work = Work::new(context.artifacts, &id);
    let finished = work
        .finished(&inputs, context.digests)
        .map_or_else(|| work.produce(&inputs, |job| step.run(context, job)), Ok);
    context.finished.insert(id.clone(), finished.with_context(|| id)?);
    Ok(())
}

impl Train<'_> {
    /// Only a gate on time or memory makes the choice depend on the machine.
    pub(super) fn search_inputs(&self, context: &Context, mut inputs: Inputs) -> Inputs {
        for artifact in context.recipe.artifacts().filter(|artifact| artifact.model_name == self.name) {
            let mut gates = artifact.gates();
            gates.retain(|gate, _| gate == "drop" || !QUALITY_FIGURES.contains(&gate.as_str()));
            let timed = gates.keys().any(|gate| !["drop", "size_MiB"].contains(&gate.as_str()));
            inputs = inputs
                .with(&format!("{}.gates", artifact.export), gates)
                .with(&format!("{}.lane", artifact.export), artifact.lane())
                .with(&format!("{}.reduce_range", artifact.export), artifact.reduce_range())
                .with("measure", timed.then_some(&context.recipe.measure))
                .with("host", timed.then_some(&context.host));
        }
        let ModelSettings { tolerance, exports, decoding, .. } = self.model;
        inputs.with("tolerance", tolerance).with("exports", exports).with("decoding", decoding)
    }

    pub(super) fn discard_candidates(&self, context: &Context) -> Result<()> {
        let prefix = format!("{}~", self.name);
        for phase in [Phase::Train, Phase::Evaluate, Phase::Export, Phase::Calibrate] {
            for name in Work::names(context.artifacts, phase).iter().filter(|name| name.starts_with(&prefix))
            {
                let root = Work::new(context.artifacts, &phase.of(name)).root;
                std::fs::remove_dir_all(&root)
                    .with_context(|| format!("cannot remove {}", root.display()))?;
            }
        }
        Ok(())
    }

    pub(super) fn search(&self, context: &Context, job: &Job) -> Result<()> {
        let (name, mut recipe) = (self.name, context.recipe.clone());
        recipe.tasks.values_mut().for_each(|task| task.test = None);
        let tolerance = self.model.tolerance.unwrap_or(TOLERANCE);
        let mut search = Search {
            outer: context,
            recipe,
            finished: context.finished.clone(),
            tolerance,
            candidates: Vec::new(),
        };
        let unlabelled = self.model.unlabelled.clone().filter(|_| self.model.teacher.is_some());
        let full = search.measure(
            format!("{name}~full"),
            ModelSettings { layers: None, unlabelled, ..self.model.clone() },
            None,
        )?;
        let head = store::read_json::<Spec>(&search.folder(&full.name).join(SPEC))?.head;

        // Quality rises with depth, so halving finds the least depth that keeps it.
        let (mut too_few, mut enough) = (0, full.layers.len());
        while enough - too_few > 1 {
            let depth = (too_few + enough) / 2;
            let mut student = ModelSettings {
                layers: Some(Layers::Count(depth)),
                teacher: Some(full.name.clone()),
                // A generator's twin tokens are tied to their words only if it starts from the base.
                parent: (head != Head::Generate).then(|| full.name.clone()),
                ..self.model.clone()
            };
            student.train.freeze = student.train.freeze.min(depth - 1);
            *if search.measure(format!("{name}~{depth}l"), student, None)?.keeps_quality {
                &mut enough
            } else {
                &mut too_few
            } = depth;
        }

        // Narrower MLPs fill the gap between that depth and the next.
        let shallowest = search.candidates.iter().rfind(|one| one.keeps_quality);
        let mut parent = shallowest.unwrap_or(&full).name.clone();
        for part in ["half", "quarter"].into_iter().filter(|_| head != Head::Generate) {
            let (teacher, halved) = (Some(full.name.clone()), true);
            let mut student =
                ModelSettings { layers: None, teacher, parent: Some(parent), halved, ..self.model.clone() };
            student.train.freeze = student.train.freeze.min(enough - 1);
            parent = format!("{name}~{enough}l-{part}");
            if !search.measure(parent.clone(), student, None)?.keeps_quality {
                break;
            }
        }

        // A smaller vocabulary needs no training: rows are taken out of the trained table.
        let budget = self.model.vocabulary_budget.unwrap_or(start::default_budget(head));
        let trims = self.model.vocabulary != Some(Vocabulary::Full) && budget > 0;
        for parent in search.candidates.clone().iter().filter(|one| one.keeps_quality && trims) {
            for budget in [budget / 4, budget / 12, 0] {
                let mut smaller =
                    ModelSettings { layers: None, teacher: None, unlabelled: None, ..self.model.clone() };
                (smaller.parent, smaller.train.epochs) = (Some(parent.name.clone()), Some(0));
                (smaller.vocabulary, smaller.vocabulary_budget, smaller.train.freeze) =
                    (Some(Vocabulary::Trim), Some(budget), 0);
                search.measure(format!("{}-v{budget}", parent.name), smaller, Some(&parent.name))?;
            }
        }

        search.table().lines().for_each(|line| log::info(format_args!("train {name}: {line}")));
        let best = search
            .candidates
            .iter()
            .min_by(|a, b| a.distance.total_cmp(&b.distance).then(a.size_mib.total_cmp(&b.size_mib)));
        let best = best.unwrap_or(&full);
        if !best.misses.is_empty() {
            return Err(Rejected(format!(
                "no candidate passes; the nearest miss is {}: {}",
                best.name,
                best.misses.join("; ")
            ))
            .into());
        }
        log::info(format_args!("train {name}: the smallest that passes is {}", best.name));
        let (chosen, trained) = (search.folder(&best.name), search.folder(&best.trained_as));
        for file in search.finished[&Phase::Train.of(&best.name)].files.keys() {
            atomic::copy(
                &(if file == super::HISTORY { trained } else { chosen }).join(file),
                &job.folder.join(file),
            )?;
        }
        let Report { parameters, vocabulary, validation, .. } = store::read_json(&chosen.join(REPORT))?;
        let report = Report {
            parameters,
            vocabulary,
            validation,
            search: search.candidates.clone(),
            ..store::read_json(&trained.join(REPORT))?
        };
        atomic::write_json(&job.folder.join(REPORT), &report)
    }
}
