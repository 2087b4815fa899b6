//! `train` with `layers = "auto"`: the smallest cut of the full model that keeps its quality and meets the size and
//! speed gates. Each candidate goes through the usual steps, which are cached as usual and never see the test set.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::Serialize;
use toolkit_runtime::error::rejected;
use toolkit_runtime::head::Head;
use toolkit_runtime::manifest::Origin;
use toolkit_runtime::model::output::Reads;
use toolkit_store::{atomic, log};
use toolkit_train::options::Vocabulary;
use toolkit_train::vocabulary::default_budget;

use super::artifact::{CPU_FEATURES, HOST, RUNTIME};
use super::calibrate::{self, Calibrate};
use super::candidate::{self, Candidate};
use super::evaluate::{self, Evaluate};
use super::export::{self, Export};
use super::prepare::HeldOut;
use super::train::{self, Report, Train};
use crate::measure::{Benchmark, gates};
use crate::pipeline::{Context, Demands, Finished, Inputs, Job, Phase, Step, StepId, Work, run_nested};
use crate::recipe::{Gates, Layers, Metric, Recipe};

const TOLERANCE: f64 = 0.01;
/// What the card and the evidence will add to a bundle.
const METADATA_MIB: f64 = 0.125;

/// Holds the steps that each candidate's are copied from.
pub struct Search<'a> {
    train: Train<'a>,
    evaluate: Evaluate,
    targets: Vec<Target>,
    /// The validation score that may be given up.
    tolerance: f64,
}

/// An export that a candidate must pass in.
struct Target {
    export: Export,
    calibrate: Calibrate,
    /// Those on size and speed.
    gates: Gates,
}

#[derive(Serialize)]
struct SearchReport<'a> {
    #[serde(flatten)]
    chosen: Report,
    search: &'a [Candidate],
}

/// A search under way.
struct Trials<'a> {
    search: &'a Search<'a>,
    /// With the candidates' steps.
    context: Context<'a>,
    /// The full model comes first.
    candidates: Vec<Candidate>,
}

impl<'a> Search<'a> {
    pub fn new(recipe: &'a Recipe, name: &'a str) -> Self {
        let mut evaluate = Evaluate::new(recipe, name);
        evaluate.judged_on = HeldOut::Validation;
        // Candidates never abstain, so that another `abstain` needs no new search.
        evaluate.abstain = None;
        evaluate.measures_trimming = false;
        let mut targets = Vec::new();
        for artifact in recipe.artifacts().filter(|artifact| artifact.model_name == name) {
            let calibrate = Calibrate { judged_on: HeldOut::Validation, ..Calibrate::new(recipe, artifact) };
            let mut gates = artifact.gates();
            gates.retain(|metric, _| !metric.is_quality());
            let mut export = Export::new(recipe, artifact);
            export.abstain = None;
            targets.push(Target { export, calibrate, gates });
        }
        let tolerance = recipe.models[name].tolerance.unwrap_or(TOLERANCE);
        let mut train = Train::new(recipe, name);
        train.is_candidate = true;
        Self { train, evaluate, targets, tolerance }
    }

    /// The recipe's model with all its layers, under a candidate's name.
    fn candidate(&self, suffix: &str) -> Train<'a> {
        let mut train = self.train.clone();
        train.name = format!("{}~{suffix}", train.name);
        train.layers = None;
        train
    }

    /// A candidate of `depth` layers that is distilled from the full model.
    fn student(&self, suffix: &str, full: &Candidate, depth: usize) -> Train<'a> {
        let mut student = self.candidate(suffix);
        student.teacher = Some(full.name.clone());
        student.options.train.freeze = student.options.train.freeze.min(depth - 1);
        student
    }
}

impl Trials<'_> {
    fn measure(&mut self, train: Train) -> Result<Candidate> {
        let name = &train.name;
        run_nested(&train, &mut self.context)?;
        let mut evaluate = self.search.evaluate.clone();
        evaluate.name.clone_from(name);
        run_nested(&evaluate, &mut self.context)?;
        let mut benchmarks = Vec::new();
        for target in &self.search.targets {
            benchmarks.push(self.benchmark(name, target)?);
        }

        let report: Report = self.context.read(&train.id(), train::REPORT)?;
        let origin: Origin = self.context.read(&train.id(), train::ORIGIN)?;
        let full_score = self.candidates.first().map_or(report.validation, |full| full.validation);
        let least = full_score - self.search.tolerance;
        let mut candidate = Candidate {
            name: name.clone(),
            trained_as: name.clone(),
            layers: origin.layers,
            vocabulary: report.vocabulary,
            validation: report.validation,
            size_mib: benchmarks[0].size_mib,
            latency_p50: benchmarks[0].latency_p50,
            keeps_quality: report.validation >= least - 1e-12,
            misses: Vec::new(),
            distance: 0.0,
        };
        for (target, benchmark) in self.search.targets.iter().zip(&benchmarks) {
            for failed in gates::judge_benchmark(&target.gates, benchmark).iter().filter(|gate| !gate.passed)
            {
                candidate
                    .miss(format!("{}: {failed}", target.export.name.export), candidate::distance(failed));
            }
        }
        if !candidate.keeps_quality {
            let score = report.validation;
            candidate.miss(format!("validation is {score:.4}, min {least:.4}"), 1.0 - score / least);
        }
        Ok(candidate)
    }

    fn benchmark(&mut self, model: &str, target: &Target) -> Result<Benchmark> {
        let mut export = target.export.clone();
        export.name.model = model.into();
        run_nested(&export, &mut self.context)?;
        let calibrate = Calibrate { name: export.name, ..target.calibrate.clone() };
        run_nested(&calibrate, &mut self.context)?;
        let mut benchmark: Benchmark = self.context.read(&calibrate.id(), calibrate::BENCHMARK)?;
        benchmark.size_mib += METADATA_MIB;
        Ok(benchmark)
    }

    /// Measures a candidate and keeps it.
    fn try_out(&mut self, train: Train) -> Result<Candidate> {
        let candidate = self.measure(train)?;
        self.candidates.push(candidate.clone());
        Ok(candidate)
    }

    fn full_model(&mut self) -> Result<Candidate> {
        self.try_out(self.search.candidate("full"))
    }

    /// Returns the least depth that keeps the quality. Quality rises with depth, so halving finds it.
    fn fewer_layers(&mut self, full: &Candidate, reads: Reads) -> Result<usize> {
        let mut too_few = 0;
        let mut enough = full.layers.len();
        while enough - too_few > 1 {
            let depth = (too_few + enough) / 2;
            let mut student = self.search.student(&format!("{depth}l"), full, depth);
            student.layers = Some(Layers::Count(depth));
            // A generator's twin tokens are tied to their words only if it starts from the base.
            if reads != Reads::NextToken {
                student.parent = Some(full.name.clone());
            }
            if self.try_out(student)?.keeps_quality {
                enough = depth;
            } else {
                too_few = depth;
            }
        }
        Ok(enough)
    }

    /// Pruned MLPs fill the gap between `depth` and the next.
    fn pruned_mlps(&mut self, full: &Candidate, depth: usize) -> Result<()> {
        let mut parent = self.candidates.iter().rfind(|one| one.keeps_quality).unwrap_or(full).clone();
        for share in ["half", "quarter"] {
            let mut student = self.search.student(&format!("{depth}l-{share}"), full, depth);
            student.parent = Some(parent.name);
            student.options.halved = true;
            parent = self.try_out(student)?;
            if !parent.keeps_quality {
                break;
            }
        }
        Ok(())
    }

    /// A smaller vocabulary needs no training: rows are taken out of the trained table.
    fn smaller_vocabularies(&mut self, reads: Reads) -> Result<()> {
        let options = &self.search.train.options;
        let budget = options.vocabulary_budget.unwrap_or(default_budget(reads));
        if options.vocabulary == Some(Vocabulary::Full) || budget == 0 {
            return Ok(());
        }
        for parent in self.candidates.clone().into_iter().filter(|one| one.keeps_quality) {
            for budget in [budget / 4, budget / 12, 0] {
                let mut smaller = self.search.train.clone();
                smaller.name = format!("{}-v{budget}", parent.name);
                smaller.parent = Some(parent.name.clone());
                smaller.layers = None;
                smaller.teacher = None;
                smaller.unlabelled.files.clear();
                smaller.options.vocabulary = Some(Vocabulary::Trim);
                smaller.options.vocabulary_budget = Some(budget);
                smaller.options.train.epochs = Some(0);
                smaller.options.train.freeze = 0;
                let candidate = self.measure(smaller)?;
                self.candidates.push(Candidate { trained_as: parent.name.clone(), ..candidate });
            }
        }
        Ok(())
    }

    /// The chosen model, with the history and the report of the candidate that was trained for it.
    fn save(&self, best: &Candidate, job: &Job) -> Result<()> {
        let chosen = Phase::Train.of(&best.name);
        let trained = Phase::Train.of(&best.trained_as);
        for file in self.context.finished[&chosen].files.keys() {
            let step = if file == train::HISTORY { &trained } else { &chosen };
            atomic::copy(&self.context.path(step, file), &job.folder.join(file))?;
        }
        let own: Report = self.context.read(&chosen, train::REPORT)?;
        let mut report: Report = self.context.read(&trained, train::REPORT)?;
        report.parameters = own.parameters;
        report.vocabulary = own.vocabulary;
        report.validation = own.validation;
        atomic::write_json(
            &job.folder.join(train::REPORT),
            &SearchReport { chosen: report, search: &self.candidates },
        )
    }
}

impl Step for Search<'_> {
    fn id(&self) -> StepId {
        self.train.id()
    }

    fn needs(&self) -> Vec<StepId> {
        self.train.needs()
    }

    /// It benchmarks its candidates.
    fn demands(&self) -> Demands {
        Demands { alone: true, shares_threads: false, ..self.train.demands() }
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        let Self { train, evaluate, targets, tolerance } = self;
        let exports: Vec<_> = targets.iter().map(|target| target.export.name.export).collect();
        let mut inputs = train
            .inputs(context)?
            .with("the candidates' logic", [evaluate::VERSION, export::VERSION, calibrate::VERSION])
            .with("evaluate", evaluate)
            .with("tolerance", tolerance)
            .with("exports", exports);
        for Target { export, calibrate, gates } in targets {
            let name = export.name.export.to_string();
            inputs = inputs.with(&name, export).with(&format!("{name}.gates"), gates);
            // The choice depends on the machine only through a gate on time or memory, or through a repair.
            let timed = gates.keys().any(|metric| *metric != Metric::SizeMib);
            if timed {
                inputs = inputs.with(&name, calibrate).with(HOST, &context.host);
            }
            if timed || export.repairs {
                inputs = inputs
                    .with(&format!("{RUNTIME} of {name}"), export.name.runtime_version(context)?)
                    .with(CPU_FEATURES, &context.host.cpu_features);
            }
        }
        Ok(inputs)
    }

    fn check(&self, context: &Context) -> Result<()> {
        self.train.check(context)
    }

    fn start_over(&self, context: &Context) -> Result<()> {
        let prefix = format!("{}~", self.train.name);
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

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let mut trials = Trials { search: self, context: context.clone(), candidates: Vec::new() };
        let full = trials.full_model()?;
        let head: Head = trials.context.read(&Phase::Train.of(&full.name), train::HEAD)?;
        let reads = head.kind().reads();
        let depth = trials.fewer_layers(&full, reads)?;
        if reads != Reads::NextToken {
            trials.pruned_mlps(&full, depth)?;
        }
        trials.smaller_vocabularies(reads)?;

        for line in candidate::table(&trials.candidates).lines() {
            log::info(format_args!("{}: {line}", self.id()));
        }
        let best = candidate::best(&trials.candidates).unwrap_or(&full);
        if !best.misses.is_empty() {
            let misses = best.misses.join("; ");
            return Err(rejected(format!(
                "no candidate passes; the nearest miss is {}: {misses}",
                best.name
            )));
        }
        log::info(format_args!("{}: the smallest that passes is {}", self.id(), best.name));
        trials.save(best, job)
    }

    fn announce(&self, finished: &Finished, took: Duration) {
        self.train.announce(finished, took);
    }
}
