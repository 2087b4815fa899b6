//! The designs that a search may train, chosen before any is, and how long that will take.

use anyhow::Result;
use toolkit_runtime::error::rejected;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::score::metrics::Gold;
use toolkit_store::log;
use toolkit_train::device;
use toolkit_train::student::shape::Shape;
use toolkit_train::vocabulary::default_budget;

use super::candidate::{Goal, RuledOut};
use super::sizing::Sizing;
use super::steps::{Design, Steps};
use crate::phase::prepare;
use crate::pipeline::Context;

/// Of the designs that fit a size, this many of the largest are trained.
pub const FINALISTS: usize = 2;
/// Up to this width, a token costs so little that a shape need have no room for common ones.
const NARROWEST: usize = 96;

pub struct Shortlist {
    /// The smallest first.
    pub designs: Vec<Design>,
    pub ruled_out: Vec<RuledOut>,
    /// The base's.
    pub depth: usize,
    pub reads: Reads,
    /// The full model's common tokens.
    pub budget: usize,
}

impl Shortlist {
    /// Fails if nothing can meet the gates.
    pub fn new(steps: &Steps, goal: Goal, context: &Context) -> Result<Self> {
        let start = log::quietly(|| steps.train.outline(context))?;
        let depth = start.base.architecture.layers.len();
        let full = start.architecture(&Vec::from_iter(0..depth))?;
        let reads = full.output.reads;
        let budget = steps.train.options.vocabulary_budget.unwrap_or(default_budget(reads));
        // Common tokens are worth more than the next larger shape, up to about this many. A tagger gains more from size.
        let ample = budget.min(default_budget(reads) / if reads == Reads::EachToken { 6 } else { 3 });
        let mut shapes: Vec<Option<Shape>> = Shape::all_below(&full).into_iter().map(Some).collect();
        shapes.push(None);
        let design = |shape: Option<Shape>, budget| Design { shape, budget, most_tokens: None };
        let least_budget = |shape: Option<Shape>| {
            let is_wide = shape.and_then(Shape::width).is_none_or(|width| width > NARROWEST);
            if goal == Goal::MostAccurate && is_wide { ample } else { 0 }
        };
        let least: Vec<Design> =
            shapes.iter().map(|shape| design(*shape, Some(least_budget(*shape)))).collect();

        let mut sizing = Sizing::new(steps, context, depth, !full.output.generates());
        // The smallest shapes may also go without the rows' rarest tokens.
        shapes.truncate(sizing.count_passing(&least)?.max(FINALISTS));
        // A generator's time is known only once it is trained, so all of its smaller shapes stay in reserve.
        if goal == Goal::MostAccurate && !full.output.generates() {
            shapes.drain(..shapes.len().saturating_sub(FINALISTS + 1));
        }
        let mut designs = Vec::new();
        let mut roomy = None;
        for shape in shapes.into_iter().rev() {
            // Below a shape that has room for every token, all have.
            if let Some(larger) = roomy {
                designs.insert(0, Design { shape, ..larger });
            } else if let Some((fitted, is_whole)) = sizing.fit(design(shape, None))? {
                designs.insert(0, fitted);
                roomy = is_whole.then_some(fitted);
            }
        }
        let ruled_out = sizing.ruled_out;
        if designs.is_empty() {
            let smallest = steps.name_of(least[0]);
            let misses = ruled_out.iter().find(|one| one.name == smallest).map(|one| one.misses.join("; "));
            return Err(nothing_passes(&smallest, &misses.unwrap_or_default()));
        }
        Ok(Self { designs, ruled_out, depth, reads, budget })
    }

    /// The students that are trained if each does worse than was hoped.
    fn costliest_students(&self, goal: Goal) -> Vec<Design> {
        let mut students = Vec::new();
        match goal {
            Goal::MostAccurate if self.designs.last() == Some(&Design::FULL) => {}
            Goal::MostAccurate => students.extend(self.designs.iter().rev().take(FINALISTS)),
            Goal::Smallest { .. } => {
                let all = self.students();
                let mut rest = all.as_slice();
                while let Some((middle, larger)) = rest[rest.len() / 2..].split_first() {
                    students.push(*middle);
                    rest = larger;
                }
            }
        }
        students.retain(|design: &Design| design.shape.is_some());
        students
    }

    pub fn students(&self) -> Vec<Design> {
        self.designs.iter().copied().filter(|design| design.shape.is_some()).collect()
    }

    /// What will be trained, and for how long, on this machine and with nothing cached.
    pub fn describe(&self, steps: &Steps, goal: Goal, context: &Context) -> Result<String> {
        let given = &steps.train.options.train;
        let device = device::choose(given.device, given.precision)?;
        let validation = context.read::<Gold>(&steps.train.prepared(), prepare::VALIDATION)?.rows.len();
        let students = self.costliest_students(goal);
        let mut seconds = 0.0;
        for design in std::iter::once(&Design::FULL).chain(&students) {
            let train = steps.untrained(*design, self.depth);
            let start = log::quietly(|| train.outline(context))?;
            let forecast = train.forecast(&start, &train.named_layers(self.depth)?, validation, &device)?;
            let most = given.minutes.map_or(f64::MAX, |minutes| 60.0 * minutes);
            seconds += forecast.seconds(&forecast.whole()).min(most);
            // Each is scored in f32 and in its exports.
            seconds += forecast.answering_seconds((1 + steps.targets.len()) * validation);
            if design.shape.is_none() && (!students.is_empty() || train.teacher.is_some()) {
                seconds +=
                    forecast.answering_seconds(start.rows.len() + start.altered_count() + start.taught);
            }
        }
        let count = students.len();
        let expected = log::roughly(seconds);
        Ok(match goal {
            Goal::MostAccurate if count == 0 => {
                format!("the full model fits; expected to take about {expected}")
            }
            Goal::MostAccurate => {
                format!("the full model and {count} smaller; expected to take about {expected}")
            }
            Goal::Smallest { .. } => {
                format!("the full model and up to {count} smaller; expected to take at most about {expected}")
            }
        })
    }
}

pub fn nothing_passes(nearest: &str, misses: &str) -> anyhow::Error {
    rejected(format!("no candidate passes; the nearest miss is {nearest}: {misses}"))
}
