//! A spans head's tags, and which may follow which.

use std::collections::{HashMap, HashSet};

use ndarray::{Array1, Array2, ArrayView1};

use super::transitions::Transitions;

#[derive(Clone, Debug)]
pub struct Tag {
    /// `None` outside any span.
    pub field: Option<String>,
    /// May start a span.
    opens: bool,
    /// May carry a span on.
    continues: bool,
    /// Must end its span.
    closes: bool,
}

/// BIO: `O`, then `B-` and `I-` for each field.
pub fn tag_names<'a>(fields: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut names = vec!["O".to_owned()];
    for field in fields {
        names.push(format!("B-{field}"));
        names.push(format!("I-{field}"));
    }
    names
}

/// A tag's field, and whether the tag is one that only begins a span.
fn split_name(name: &str) -> (Option<&str>, bool) {
    if name == "O" {
        return (None, true);
    }
    match name.split_at_checked(2) {
        Some(("B-" | "S-" | "U-", field)) => (Some(field), true),
        Some(("I-" | "E-" | "L-", field)) => (Some(field), false),
        _ => (Some(name), false),
    }
}

impl Tag {
    /// Reads a checkpoint's tags too: BIOES, BILOU, bare names or, with `iob1`, IOB1.
    pub fn parse_all(names: &[String], iob1: bool) -> Vec<Self> {
        let split: HashSet<(Option<&str>, bool)> = names.iter().map(|name| split_name(name)).collect();
        let mut tags = Vec::new();
        for name in names {
            let (field, begins) = split_name(name);
            let field_has_begin_tag = split.contains(&(field, true));
            tags.push(Self {
                field: field.map(str::to_owned),
                opens: begins || iob1 || !field_has_begin_tag,
                continues: !begins,
                closes: matches!(name.get(..2), Some("S-" | "U-" | "E-" | "L-")),
            });
        }
        tags
    }

    pub fn carries_on(&self, before: &Self) -> bool {
        self.continues && !before.closes && self.field == before.field
    }
}

/// A head's tags, with what it takes to find those of one field at once.
#[derive(Clone, Debug, Default)]
pub struct TagSet {
    pub tags: Vec<Tag>,
    /// Outside any span, the field is "".
    by_field: HashMap<String, Vec<usize>>,
    /// For each tag, those that it can carry on.
    predecessors: Vec<Vec<usize>>,
    /// What each tag adds to a path after each other, where training rows have shown that.
    steps: Option<Array2<f32>>,
}

impl TagSet {
    pub fn new(names: &[String], iob1: bool) -> Self {
        let tags = Tag::parse_all(names, iob1);
        let mut by_field: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, tag) in tags.iter().enumerate() {
            by_field.entry(tag.field.clone().unwrap_or_default()).or_default().push(at);
        }
        let carried_on = |tag: &Tag| {
            let own = by_field[tag.field.as_deref().unwrap_or_default()].iter().copied();
            own.filter(|other| tag.carries_on(&tags[*other])).collect()
        };
        Self { predecessors: tags.iter().map(carried_on).collect(), by_field, tags, steps: None }
    }

    /// Has [`best_path`] avoid the pairs of tags that are rare in training.
    pub fn with_transitions(mut self, names: &[String], transitions: &Transitions) -> Self {
        self.steps = transitions.penalties(names);
        for ((from, to), step) in self.steps.iter_mut().flat_map(|steps| steps.indexed_iter_mut()) {
            if !self.tags[to].opens && !self.tags[to].carries_on(&self.tags[from]) {
                *step = f32::NEG_INFINITY;
            }
        }
        self
    }

    pub fn has(&self, field: &str) -> bool {
        self.by_field.contains_key(field)
    }

    /// The tags that would carry on a span whose last word has the tag `last`.
    pub fn successors(&self, last: usize) -> impl Iterator<Item = usize> {
        let own = &self.by_field[self.tags[last].field.as_deref().unwrap_or_default()];
        own.iter().copied().filter(move |next| self.tags[*next].carries_on(&self.tags[last]))
    }

    /// The training target for a word, which may be the `first` of its span, the `last`, or both.
    pub fn target(&self, field: Option<&str>, first: bool, last: bool) -> Option<usize> {
        let fits = |tag: &Tag| tag.field.as_deref() == field && if first { tag.opens } else { tag.continues };
        let own = self.by_field.get(field.unwrap_or_default())?.iter().copied();
        own.filter(|at| fits(&self.tags[*at])).min_by_key(|at| self.tags[*at].closes != last)
    }
}

/// The likeliest tags among which every `I-` carries on a span of its own field (Viterbi).
pub fn best_path(set: &TagSet, logits: &[&[f32]]) -> Vec<usize> {
    if let (Some(steps), Some(outside)) = (&set.steps, set.target(None, true, false)) {
        return best_path_by_steps(steps, outside, logits);
    }
    let TagSet { tags, predecessors, .. } = set;
    // For each tag, the score of the best path that ends in it. A text starts outside any span.
    let mut totals: Vec<f32> =
        tags.iter().map(|tag| if tag.field.is_none() { 0.0 } else { f32::MIN }).collect();
    let mut backpointers = Vec::with_capacity(logits.len());
    for word_logits in logits {
        let overall = best_of(&totals, 0..tags.len()).unwrap_or(0);
        let mut previous = vec![overall; tags.len()];
        for (at, tag) in tags.iter().enumerate() {
            if !tag.opens {
                previous[at] = best_of(&totals, predecessors[at].iter().copied()).unwrap_or(overall);
            }
        }
        totals = previous
            .iter()
            .zip(*word_logits)
            .map(|(from, logit)| totals[*from] - totals[overall] + logit)
            .collect();
        backpointers.push(previous);
    }
    let mut tag = best_of(&totals, 0..tags.len()).unwrap_or(0);
    let mut path = Vec::with_capacity(logits.len());
    for previous in backpointers.iter().rev() {
        path.push(tag);
        tag = previous[tag];
    }
    path.reverse();
    path
}

/// The same, where each pair of tags has a score of its own.
fn best_path_by_steps(steps: &Array2<f32>, outside: usize, logits: &[&[f32]]) -> Vec<usize> {
    // For each word and tag, the score of the best path that ends there.
    let mut totals: Vec<Array1<f32>> = Vec::with_capacity(logits.len());
    for word_logits in logits {
        let mut best = steps.row(outside).to_owned();
        if let Some(before) = totals.last() {
            let highest = before.fold(f32::MIN, |a, b| a.max(*b));
            best.fill(f32::NEG_INFINITY);
            for (total, onward) in before.iter().zip(steps.rows()) {
                best.zip_mut_with(&onward, |best, step| *best = best.max(total - highest + step));
            }
        }
        totals.push(best + ArrayView1::from(*word_logits));
    }
    let mut path = Vec::with_capacity(logits.len());
    let mut next = outside;
    for word_totals in totals.iter().rev() {
        let with_step = (word_totals + &steps.column(next)).to_vec();
        next = best_of(&with_step, 0..with_step.len()).unwrap_or(outside);
        path.push(next);
    }
    path.reverse();
    path
}

fn best_of(totals: &[f32], among: impl Iterator<Item = usize>) -> Option<usize> {
    among.max_by(|a, b| totals[*a].total_cmp(&totals[*b]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(names: &str, iob1: bool) -> TagSet {
        let names: Vec<String> = names.split(' ').map(String::from).collect();
        TagSet::new(&names, iob1)
    }

    #[test]
    fn two_spans_side_by_side_need_more_evidence_where_training_has_none() {
        let names: Vec<String> = ["O", "B-a", "I-a"].map(String::from).into();
        let path = |seen: &[usize], logits: &[&[f32]]| {
            let transitions = Transitions::count(&names, 0, std::iter::repeat_n(seen, 100));
            best_path(&parse("O B-a I-a", false).with_transitions(&names, &transitions), logits)
        };
        let in_doubt: [&[f32]; 3] = [&[0.0, 9.0, 0.0], &[0.0, 5.0, 4.0], &[9.0, 0.0, 0.0]];
        assert_eq!(path(&[0, 1, 2], &in_doubt), [1, 2, 0]);
        assert_eq!(path(&[1, 1, 1, 0, 1, 2], &in_doubt), [1, 1, 0]);
        assert_eq!(path(&[0, 1, 2], &[&[0.0, 9.0, 0.0], &[0.0, 9.0, 0.0]]), [1, 1]);
        assert_eq!(path(&[0, 1, 2], &[&[0.0, 1.0, 30.0], &[0.0, 0.0, 9.0]]), [1, 2]);
    }

    #[test]
    fn a_checkpoints_own_scheme_is_trained_on_and_read() {
        let bioes = parse("B-a E-a I-a O S-a", false);
        let target = |first, last| bioes.target(Some("a"), first, last);
        assert_eq!(target(true, false), Some(0));
        assert_eq!(target(false, false), Some(2));
        assert_eq!(target(false, true), Some(1));
        assert_eq!(target(true, true), Some(4));

        let bioes = &bioes.tags;
        let inside = &bioes[2];
        assert!(inside.carries_on(&bioes[0]));
        assert!(!inside.carries_on(&bioes[1]));
        assert!(inside.carries_on(&bioes[2]));
        assert!(!inside.carries_on(&bioes[4]));

        let logits: [&[f32]; 2] = [&[8.0, -2.0, -2.0], &[-1.0, -2.0, 8.0]];
        assert_eq!(best_path(&parse("O B-a I-a", false), &logits), [0, 0]);
        assert_eq!(best_path(&parse("O B-a I-a", true), &logits), [0, 2]);
    }
}
