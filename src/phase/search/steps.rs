//! The steps of a search's candidates, which are copied from the recipe's model.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result};
use toolkit_train::options::Vocabulary;
use toolkit_train::student::shape::Shape;

use super::target::Target;
use crate::phase::evaluate::Evaluate;
use crate::phase::prepare::HeldOut;
use crate::phase::train::Train;
use crate::pipeline::{Phase, Work};
use crate::recipe::{Layers, Recipe};

pub struct Steps<'a> {
    pub train: Train<'a>,
    pub evaluate: Evaluate,
    pub targets: Vec<Target>,
}

/// What is to be trained.
#[derive(Clone, Copy, PartialEq)]
pub struct Design {
    /// Without one, it is the full model.
    pub shape: Option<Shape>,
    /// The common tokens that it keeps, if not as many as the full model.
    pub budget: Option<usize>,
    pub most_tokens: Option<usize>,
}

impl Design {
    pub const FULL: Self = Self { shape: None, budget: None, most_tokens: None };
}

impl<'a> Steps<'a> {
    pub fn new(recipe: &'a Recipe, name: &'a str) -> Self {
        let mut evaluate = Evaluate::new(recipe, name);
        evaluate.judged_on = HeldOut::Validation;
        // Candidates never abstain, so that another `abstain` needs no new search.
        evaluate.abstain = None;
        evaluate.measures_trimming = false;
        let artifacts = recipe.artifacts().filter(|artifact| artifact.model_name == name);
        let targets = artifacts.map(|artifact| Target::new(recipe, artifact)).collect();
        let mut train = Train::new(recipe, name);
        train.is_candidate = true;
        Self { train, evaluate, targets }
    }

    pub fn name(&self, suffix: impl Display) -> String {
        format!("{}~{suffix}", self.train.name)
    }

    pub fn name_of(&self, design: Design) -> String {
        design.shape.map_or(self.name("full"), |shape| self.name(shape))
    }

    pub fn trims(&self) -> bool {
        self.train.options.vocabulary != Some(Vocabulary::Full)
    }

    /// The recipe's, or else the full model.
    fn teacher(&self) -> String {
        self.train.teacher.clone().unwrap_or(self.name("full"))
    }

    /// What asks the teacher.
    pub fn answers(&self) -> Train<'a> {
        Train {
            name: self.name("answers"),
            teacher: Some(self.teacher()),
            layers: None,
            ..self.train.clone()
        }
    }

    /// As it would be trained from the base, whose `depth` layers the full model has too.
    pub fn untrained(&self, design: Design, depth: usize) -> Train<'a> {
        let mut train = Train { name: self.name_of(design), layers: None, ..self.train.clone() };
        train.options.student = design.shape;
        train.options.most_tokens = design.most_tokens;
        train.options.vocabulary_budget = design.budget.or(train.options.vocabulary_budget);
        train.layers = design.shape.map(|shape| match shape {
            Shape::Narrow { depth: own, .. } => {
                Layers::Chosen((0..own).map(|layer| layer * depth / own).collect())
            }
            Shape::Pruned { depth, .. } => Layers::Count(depth),
        });
        if design.shape.is_some() || train.teacher.is_some() {
            train.teacher = Some(self.teacher());
            train.answers = Some(self.name("answers"));
        }
        train
    }

    /// A smaller vocabulary needs no training: rows are taken out of the table of the trained `parent`.
    pub fn trimmed(&self, parent: &str, design: Design) -> Train<'a> {
        let suffix = match design.most_tokens {
            Some(tokens) => format!("t{tokens}"),
            None => format!("v{}", design.budget.unwrap_or_default()),
        };
        let mut smaller = Train { name: format!("{parent}-{suffix}"), layers: None, ..self.train.clone() };
        smaller.parent = Some(parent.into());
        smaller.teacher = None;
        smaller.unlabelled.files.clear();
        smaller.options.vocabulary = Some(Vocabulary::Trim);
        smaller.options.vocabulary_budget = design.budget;
        smaller.options.most_tokens = design.most_tokens;
        smaller.options.train.epochs = Some(0);
        smaller.options.train.freeze = 0;
        smaller
    }

    /// Removes the work of those candidates whose names start with `suffix`, after the model's own.
    pub fn discard(&self, suffix: &str, artifacts: &Path) -> Result<()> {
        let prefix = self.name(suffix);
        for phase in [Phase::Train, Phase::Evaluate, Phase::Export, Phase::Calibrate] {
            for name in Work::names(artifacts, phase).iter().filter(|name| name.starts_with(&prefix)) {
                let root = Work::new(artifacts, &phase.of(name)).root;
                std::fs::remove_dir_all(&root)
                    .with_context(|| format!("cannot remove {}", root.display()))?;
            }
        }
        Ok(())
    }
}
