//! Trains and measures candidates. Each goes through the usual steps, which are cached as usual.

use anyhow::Result;
use toolkit_runtime::manifest::Origin;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::model::trained::Model;
use toolkit_store as store;

use super::answers::Answers;
use super::candidate::{self, Candidate, Goal};
use super::shortlist::{FINALISTS, Shortlist};
use super::steps::{Design, Steps};
use crate::phase::train::{self, Report, Train};
use crate::pipeline::{Context, Step, run_nested};

pub struct Trials<'a> {
    pub steps: &'a Steps<'a>,
    pub goal: Goal,
    pub shortlist: &'a Shortlist,
    /// With the candidates' steps.
    pub context: Context<'a>,
    /// The full model comes first.
    pub candidates: Vec<Candidate>,
}

impl Trials<'_> {
    pub fn run(&mut self) -> Result<()> {
        let full = self.train(Design::FULL)?;
        match self.goal {
            Goal::MostAccurate if full.passes() => Ok(()),
            Goal::MostAccurate => self.largest_that_fit(&full),
            Goal::Smallest { .. } => self.smallest_that_keeps_quality(full),
        }
    }

    fn largest_that_fit(&mut self, full: &Candidate) -> Result<()> {
        let mut designs = self.shortlist.designs.clone();
        designs.retain(|design| *design != Design::FULL);
        let (mut smaller, finalists) = designs.split_at(designs.len().saturating_sub(FINALISTS));
        for design in finalists.iter().rev() {
            if design.shape.is_some() {
                self.train(*design)?;
            } else {
                self.trim(full, *design)?;
            }
        }
        if self.candidates.iter().any(Candidate::passes) {
            return Ok(());
        }
        // They are too slow once trained. Halving finds the largest that is not.
        while !smaller.is_empty() {
            let middle = smaller.len() / 2;
            smaller = if self.train(smaller[middle])?.passes() {
                &smaller[middle + 1..]
            } else {
                &smaller[..middle]
            };
        }
        Ok(())
    }

    /// Quality rises with size, so halving finds it. That one is then tried with smaller vocabularies.
    fn smallest_that_keeps_quality(&mut self, full: Candidate) -> Result<()> {
        let students = self.shortlist.students();
        let mut smallest = full;
        let mut untried = students.as_slice();
        while !untried.is_empty() {
            let middle = untried.len() / 2;
            let candidate = self.train(untried[middle])?;
            if candidate.keeps_quality {
                smallest = candidate;
                untried = &untried[..middle];
            } else {
                untried = &untried[middle + 1..];
            }
        }
        let whole = self.shortlist.budget;
        if !self.steps.trims() || whole == 0 {
            return Ok(());
        }
        for budget in [whole / 4, whole / 12, 0] {
            self.trim(&smallest, Design { budget: Some(budget), ..Design::FULL })?;
        }
        Ok(())
    }

    fn train(&mut self, design: Design) -> Result<Candidate> {
        let mut train = self.steps.untrained(design, self.shortlist.depth);
        if train.answers.is_some() {
            run_nested(&Answers(self.steps.answers()), &mut self.context)?;
        }
        // A generator's twin tokens are tied to their words only if it starts from the base.
        if design.shape.is_some() && self.shortlist.reads != Reads::NextToken {
            train.parent = Some(self.steps.name_of(Design::FULL));
        }
        let candidate = self.measure(&train)?;
        self.candidates.push(candidate.clone());
        // Repairing int8 makes a model larger than it was untrained.
        let Some(excess_mib) = candidate.excess_mib.filter(|_| design.shape.is_some() && self.steps.trims())
        else {
            return Ok(candidate);
        };
        let width = Model::read_architecture(&self.context.path(&train.id(), train::MODEL))?.hidden_size;
        // No export stores a value in less than half a byte.
        let too_many = (excess_mib / store::mib(width as u64 / 2)).ceil() as usize;
        let most_tokens = Some(candidate.vocabulary.saturating_sub(too_many));
        self.trim(&candidate, Design { most_tokens, ..Design::FULL })
    }

    fn trim(&mut self, parent: &Candidate, design: Design) -> Result<Candidate> {
        let measured = self.measure(&self.steps.trimmed(&parent.name, design))?;
        let candidate = Candidate { trained_as: parent.trained_as.clone(), ..measured };
        self.candidates.push(candidate.clone());
        Ok(candidate)
    }

    fn measure(&mut self, train: &Train) -> Result<Candidate> {
        let name = &train.name;
        run_nested(train, &mut self.context)?;
        let mut evaluate = self.steps.evaluate.clone();
        evaluate.name.clone_from(name);
        run_nested(&evaluate, &mut self.context)?;
        let mut benchmarks = Vec::new();
        for target in &self.steps.targets {
            benchmarks.push(target.measure(name, true, &mut self.context)?);
        }

        let report: Report = self.context.read(&train.id(), train::REPORT)?;
        let origin: Origin = self.context.read(&train.id(), train::ORIGIN)?;
        let full_score = self.candidates.first().map_or(report.validation, |full| full.validation);
        let least = match self.goal {
            Goal::MostAccurate => 0.0,
            Goal::Smallest { tolerance } => full_score - tolerance,
        };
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
            excess_mib: None,
        };
        let mut excesses = Vec::new();
        for (target, benchmark) in self.steps.targets.iter().zip(&benchmarks) {
            excesses.extend(Some(target.excess_mib(benchmark)).filter(|excess| *excess > 0.0));
            for (words, failed) in target.misses(benchmark) {
                candidate.miss(words, candidate::distance(&failed));
            }
        }
        if !candidate.keeps_quality {
            let score = report.validation;
            candidate.miss(format!("validation is {score:.4}, min {least:.4}"), 1.0 - score / least);
        }
        if excesses.len() == candidate.misses.len() {
            candidate.excess_mib = excesses.into_iter().reduce(f64::max);
        }
        Ok(candidate)
    }
}
