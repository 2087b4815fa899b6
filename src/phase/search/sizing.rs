//! Which designs meet the gates on size and speed. Training changes neither, so each is exported and timed untrained.

use anyhow::Result;
use toolkit_runtime::novelty::Novelty;
use toolkit_store::{atomic, log};

use super::candidate::RuledOut;
use super::steps::{Design, Steps};
use crate::phase::train::{self, Train};
use crate::pipeline::{Context, Inputs, Job, Step, StepId, run_nested};
use crate::recipe::Metric;

const NAME: &str = "untrained";
/// How many tokens trimming has left, before a generator adds its twins.
const TOKENS: &str = "tokens.json";
/// Trained weights add a few numbers to the manifest and to `novelty.json`.
const TRAINED_MIB: f64 = 0.004;
/// Each try at a vocabulary comes nearer to the gate. Two are usually enough.
const TRIES: usize = 6;

/// Writes what `train` would, with random weights.
struct Untrained<'a>(Train<'a>);

impl Step for Untrained<'_> {
    fn id(&self) -> StepId {
        self.0.id()
    }

    fn needs(&self) -> Vec<StepId> {
        self.0.needs()
    }

    fn inputs(&self, context: &Context) -> Result<Inputs> {
        self.0.inputs(context)
    }

    fn run(&self, context: &Context, job: &Job) -> Result<()> {
        let Self(train) = self;
        let start = train.outline(context)?;
        let layers = train.named_layers(start.base.architecture.layers.len())?;
        let novelty = Novelty::fit(&*start.task.head, &start.rows, &[], &[]);
        let origin = train.origin(context, &train.locate(context)?, &layers)?;
        train::save(job.folder, &start.untrained(&layers)?, &start.task.head, Some(&novelty))?;
        atomic::write_json(&job.folder.join(TOKENS), &(start.base.vocab.tokens.len() - start.opened.len()))?;
        atomic::write_json(&job.folder.join(train::ORIGIN), &origin)
    }
}

pub struct Sizing<'a> {
    steps: &'a Steps<'a>,
    context: &'a Context<'a>,
    /// The base's.
    depth: usize,
    /// A generator's time hangs on its answers, and is judged only once it is trained.
    may_time: bool,
    pub ruled_out: Vec<RuledOut>,
}

/// What an untrained design comes to.
struct Footprint {
    tokens: usize,
    /// The most that any export is over its size gate, or under it if negative.
    excess_mib: f64,
    misses: Vec<String>,
}

impl<'a> Sizing<'a> {
    pub fn new(steps: &'a Steps<'a>, context: &'a Context<'a>, depth: usize, may_time: bool) -> Self {
        Self { steps, context, depth, may_time, ruled_out: Vec::new() }
    }

    fn footprint(&self, design: Design, times: bool) -> Result<Footprint> {
        let footprint = log::quietly(|| self.measure(design, times, &mut self.context.clone()));
        self.steps.discard(NAME, self.context.artifacts)?;
        footprint
    }

    fn measure(&self, design: Design, times: bool, context: &mut Context) -> Result<Footprint> {
        let mut footprint = Footprint { tokens: 0, excess_mib: f64::MIN, misses: Vec::new() };
        let times = times && self.may_time;
        let mut targets = self.steps.targets.clone();
        targets.retain(|target| target.most_mib().is_some() || (times && target.is_timed()));
        if targets.is_empty() {
            return Ok(footprint);
        }
        let mut train = self.steps.untrained(design, self.depth);
        train.name = self.steps.name(NAME);
        train.teacher = None;
        train.answers = None;
        let untrained = Untrained(train);
        run_nested(&untrained, context)?;
        footprint.tokens = context.read(&untrained.id(), TOKENS)?;
        for mut target in targets {
            target.export.repairs = false;
            target.gates.retain(|metric, _| times || *metric == Metric::SizeMib);
            let mut benchmark = target.measure(&untrained.0.name, target.is_timed(), context)?;
            benchmark.size_mib += TRAINED_MIB;
            footprint.excess_mib = footprint.excess_mib.max(target.excess_mib(&benchmark));
            footprint.misses.extend(target.misses(&benchmark).into_iter().map(|(words, _)| words));
        }
        Ok(footprint)
    }

    /// One that does not is noted as ruled out.
    fn passes(&mut self, design: Design) -> Result<bool> {
        let misses = self.footprint(design, true)?.misses;
        if misses.is_empty() {
            return Ok(true);
        }
        let name = self.steps.name_of(design);
        self.ruled_out.retain(|other| other.name != name);
        self.ruled_out.push(RuledOut { name, misses });
        Ok(false)
    }

    /// How many of some designs pass, which grow in size and time from the first on.
    pub fn count_passing(&mut self, designs: &[Design]) -> Result<usize> {
        let mut passing = 0;
        let mut failing = designs.len();
        while passing < failing {
            let middle = (passing + failing) / 2;
            if self.passes(designs[middle])? {
                passing = middle + 1;
            } else {
                failing = middle;
            }
        }
        Ok(passing)
    }

    /// The design with as many tokens as the gates have room for, if it can pass with any number of them. With it comes
    /// whether that is all of its tokens.
    pub fn fit(&mut self, design: Design) -> Result<Option<(Design, bool)>> {
        let whole = self.footprint(design, false)?;
        let is_whole = whole.excess_mib <= 0.0 || !self.steps.trims();
        let mut fitted = design;
        if !is_whole {
            fitted.most_tokens = Some(self.tokens_that_fit(design, &whole)?);
        } else if design.shape.is_some() && whole.tokens > 0 {
            // From few rows, the full model hands on more tokens than a student of the base would have.
            fitted.most_tokens = Some(whole.tokens);
        }
        // The token table also counts in memory and in the cold start.
        let fewer = Design { budget: Some(0), ..fitted };
        for (design, is_whole) in [(fitted, is_whole), (fewer, false)] {
            if self.passes(design)? {
                self.ruled_out.retain(|other| other.name != self.steps.name_of(design));
                return Ok(Some((design, is_whole)));
            }
        }
        Ok(None)
    }

    fn tokens_that_fit(&self, design: Design, whole: &Footprint) -> Result<usize> {
        let with = |tokens| self.footprint(Design { most_tokens: Some(tokens), ..design }, false);
        let least = with(0)?;
        let mib_a_token = (whole.excess_mib - least.excess_mib) / (whole.tokens - least.tokens).max(1) as f64;
        let mut tokens = whole.tokens;
        let mut excess_mib = whole.excess_mib;
        for _ in 0..TRIES {
            // Rounded, so that a slightly different gate finds the same candidate.
            tokens = tokens.saturating_sub((excess_mib / mib_a_token).ceil() as usize) / 32 * 32;
            excess_mib = with(tokens)?.excess_mib;
            if excess_mib <= 0.0 || tokens == 0 {
                break;
            }
        }
        Ok(tokens)
    }
}
