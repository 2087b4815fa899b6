//! What cross-validation on frozen embeddings makes of a few rows: whether the labels' names and the unlabelled texts
//! help, and a head to start from.

use ndarray::{Axis, s};
use serde::{Deserialize, Serialize};
use toolkit_runtime::kernels::Matrix;
use toolkit_runtime::score::statistics::is_clearly_lower;

use super::spreading::{self, REACHES};
use crate::frozen::folds::FOLDS;
use crate::frozen::logistic::{self, Labelled, best, softmax};
use crate::frozen::neighbours::Graph;

const C: f32 = 100.0;
/// Fewer labelled rows cannot be cross-validated.
const FEWEST_ROWS: usize = 20;
/// With fewer unlabelled texts a label than this, most of a text's neighbours are of other labels.
const FEWEST_UNLABELLED: usize = 5;
/// The least certain of the unlabelled texts are often of no label at all.
const KEPT_UNLABELLED: f32 = 0.9;

/// `vectors` has the labelled rows, then the unlabelled texts, and then the names.
pub struct Material<'a> {
    pub vectors: &'a Matrix,
    pub rows: Vec<Labelled>,
    pub folds: Vec<usize>,
    pub unlabelled: usize,
    pub names: Vec<Labelled>,
    pub classes: usize,
}

/// For the log and the evidence. An accuracy is that of the frozen base, on rows that it was not fitted to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Findings {
    pub accuracy: Option<f64>,
    pub accuracy_with_unlabelled: Option<f64>,
    /// The names and descriptions that are trained on.
    pub names_used: usize,
}

pub struct Study {
    pub findings: Findings,
    pub names: Vec<Labelled>,
    /// The unlabelled texts that are trained on, each with the class that it was given.
    pub pseudo_labelled: Vec<Labelled>,
    /// [classes, width], from all of those and the rows.
    pub weights: Matrix,
    /// Absent where the rows are too few.
    pub cross_validated: Option<CrossValidated>,
}

/// The labelled rows' logits, each from a head that was fitted without it.
pub struct CrossValidated {
    pub logits: Matrix,
    /// The mean [`lead`] of those heads on the rows that they were fitted to.
    pub fitted_lead: f32,
}

/// How far a row's best logit stands above its mean, on average.
pub fn lead(logits: &Matrix) -> f32 {
    let leads = logits.rows().into_iter().map(|row| best(row).1 - row.sum() / row.len() as f32);
    leads.sum::<f32>() / logits.nrows().max(1) as f32
}

/// For each fold, what is known without it, and a head that is fitted to that.
struct Fits(Vec<(Vec<Labelled>, Matrix)>);

impl Material<'_> {
    pub fn study(&self) -> Study {
        let mut findings = Findings::default();
        let mut names = self.names.clone();
        let mut cross_validated = None;
        let mut fits = None;
        if self.rows.len() >= FEWEST_ROWS {
            let fits = fits.insert(self.choose_names(&mut names));
            let logits =
                self.held_out(fits, |_, weights| logistic::logits(&self.first(self.rows.len()), weights));
            findings.accuracy = Some(mean(&self.rights(&logits)));
            cross_validated = Some(CrossValidated { logits, fitted_lead: self.fitted_lead(fits) });
        }
        findings.names_used = names.len();
        let mut known = [self.rows.as_slice(), &names].concat();
        let mut pseudo_labelled = Vec::new();
        if self.unlabelled >= FEWEST_UNLABELLED * self.classes {
            let texts = self.first(self.rows.len() + self.unlabelled);
            let graph = Graph::new(&texts);
            let probabilities = match fits.as_ref().zip(cross_validated.as_ref()) {
                Some((fits, alone)) => {
                    let (reach, rights) = self.best_reach(&texts, &graph, fits);
                    findings.accuracy_with_unlabelled = Some(mean(&rights));
                    is_gain(&rights, &self.rights(&alone.logits))
                        .then(|| graph.spread(&spreading::seeds(&texts, &self.fit(&known), &known), reach))
                }
                None => {
                    Some(spreading::from_names(self.vectors, texts.nrows(), &graph, &known, self.classes))
                }
            };
            pseudo_labelled.extend(probabilities.iter().flat_map(|probabilities| self.surest(probabilities)));
        }
        known.extend(&pseudo_labelled);
        Study { findings, names, pseudo_labelled, weights: self.fit(&known), cross_validated }
    }

    fn first(&self, count: usize) -> Matrix {
        self.vectors.slice(s![..count, ..]).to_owned()
    }

    fn fit(&self, known: &[Labelled]) -> Matrix {
        logistic::fit(self.vectors, known, self.classes, C)
    }

    fn fits(&self, names: &[Labelled]) -> Fits {
        let without = |fold: usize| {
            let known: Vec<Labelled> =
                self.rows.iter().filter(|one| self.folds[one.row] != fold).chain(names).copied().collect();
            let weights = self.fit(&known);
            (known, weights)
        };
        Fits((0..FOLDS).map(without).collect())
    }

    /// Each labelled row's part of what `predict` gives with its own fold's fit.
    fn held_out(&self, fits: &Fits, predict: impl Fn(&[Labelled], &Matrix) -> Matrix) -> Matrix {
        let mut all = Matrix::zeros((self.rows.len(), self.classes));
        for (fold, (known, weights)) in fits.0.iter().enumerate() {
            let predicted = predict(known, weights);
            for row in (0..self.rows.len()).filter(|row| self.folds[*row] == fold) {
                all.row_mut(row).assign(&predicted.row(row));
            }
        }
        all
    }

    fn fitted_lead(&self, fits: &Fits) -> f32 {
        let own_lead = |(known, weights): &(Vec<Labelled>, Matrix)| {
            let rows: Vec<usize> =
                known.iter().map(|one| one.row).filter(|row| *row < self.rows.len()).collect();
            lead(&logistic::logits(&self.vectors.select(Axis(0), &rows), weights))
        };
        fits.0.iter().map(own_lead).sum::<f32>() / FOLDS as f32
    }

    /// 1 for each labelled row whose best class is its own, and otherwise 0.
    fn rights(&self, scores: &Matrix) -> Vec<f64> {
        self.rows.iter().map(|one| f64::from(best(scores.row(one.row)).0 == one.class)).collect()
    }

    /// Names that clearly mislead are kept only for the labels that have no rows.
    fn choose_names(&self, names: &mut Vec<Labelled>) -> Fits {
        let losses = |fits: &Fits| {
            let rows = self.first(self.rows.len());
            let probabilities = softmax(self.held_out(fits, |_, weights| logistic::logits(&rows, weights)));
            self.rows
                .iter()
                .map(|one| -f64::from(probabilities[(one.row, one.class)]).ln())
                .collect::<Vec<_>>()
        };
        let with_all = self.fits(names);
        let mut needed = names.clone();
        needed.retain(|name| self.rows.iter().all(|row| row.class != name.class));
        if needed.len() == names.len() {
            return with_all;
        }
        let with_needed = self.fits(&needed);
        if !is_clearly_lower(&losses(&with_needed), &losses(&with_all)) {
            return with_all;
        }
        *names = needed;
        with_needed
    }

    /// With the rows that are right at it.
    fn best_reach(&self, texts: &Matrix, graph: &Graph, fits: &Fits) -> (f32, Vec<f64>) {
        let tried = REACHES.into_iter().map(|reach| {
            let spread = |known: &[Labelled], weights: &Matrix| {
                graph.spread(&spreading::seeds(texts, weights, known), reach)
            };
            (reach, self.rights(&self.held_out(fits, spread)))
        });
        tried.max_by(|(_, a), (_, b)| mean(a).total_cmp(&mean(b))).unwrap_or_default()
    }

    /// Of each class, so that a hard one keeps its texts.
    fn surest(&self, probabilities: &Matrix) -> Vec<Labelled> {
        let mut by_class = vec![Vec::new(); self.classes];
        for row in self.rows.len()..probabilities.nrows() {
            let (class, probability) = best(probabilities.row(row));
            by_class[class].push((probability, Labelled::new(row, class)));
        }
        let mut surest = Vec::new();
        for mut texts in by_class {
            texts.sort_by(|a, b| b.0.total_cmp(&a.0));
            texts.truncate((KEPT_UNLABELLED * texts.len() as f32).ceil() as usize);
            surest.extend(texts.into_iter().map(|(_, text)| text));
        }
        surest
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Whether the rows that are won outnumber those that are lost by more than a standard deviation of chance.
fn is_gain(after: &[f64], before: &[f64]) -> bool {
    let changes = after.iter().zip(before).map(|(after, before)| after - before);
    changes.clone().sum::<f64>() > changes.map(f64::abs).sum::<f64>().sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frozen::tests::clusters;

    const CLASSES: usize = 8;

    /// Row `n` is of class `n % CLASSES`, and the last are names, whose classes are moved on by `shift`.
    fn study(vectors: &Matrix, rows: usize, shift: usize) -> Study {
        let texts = vectors.nrows() - CLASSES;
        let material = Material {
            vectors,
            rows: (0..rows).map(|row| Labelled::new(row, row % CLASSES)).collect(),
            folds: (0..rows).map(|row| row % FOLDS).collect(),
            unlabelled: texts - rows,
            names: (texts..vectors.nrows()).map(|row| Labelled::new(row, (row + shift) % CLASSES)).collect(),
            classes: CLASSES,
        };
        material.study()
    }

    fn share_right(study: &Study) -> f64 {
        mean(
            &study
                .pseudo_labelled
                .iter()
                .map(|one| f64::from(one.row % CLASSES == one.class))
                .collect::<Vec<_>>(),
        )
    }

    #[test]
    fn names_that_mislead_are_left_out() {
        let vectors = clusters(48, CLASSES, 0.2);
        assert_eq!(study(&vectors, 40, 0).names.len(), CLASSES);
        assert_eq!(study(&vectors, 40, 1).names.len(), 0);
    }

    #[test]
    fn unlabelled_texts_are_used_where_they_help_and_not_where_there_is_nothing_to_gain() {
        let helped = study(&clusters(2400, CLASSES, 0.45), 32, 0);
        assert!(helped.findings.accuracy_with_unlabelled > helped.findings.accuracy, "{:?}", helped.findings);
        assert!(share_right(&helped) > 0.9);
        let easy = study(&clusters(400, CLASSES, 0.05), 32, 0);
        assert_eq!(easy.findings.accuracy, Some(1.0));
        assert!(easy.pseudo_labelled.is_empty());
    }

    #[test]
    fn names_alone_label_the_texts_around_them() {
        let study = study(&clusters(800, CLASSES, 0.3), 0, 0);
        assert!(study.cross_validated.is_none());
        assert!(share_right(&study) > 0.95);
    }
}
