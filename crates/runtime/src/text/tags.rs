//! A spans head's tags, and which may follow which.

use crate::schema::Schema;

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
pub fn tag_names(schema: &Schema) -> Vec<String> {
    let mut names = vec!["O".to_owned()];
    for field in schema.names() {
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
        let mut tags = Vec::new();
        for name in names {
            let (field, begins) = split_name(name);
            let field_has_begin_tag = names.iter().any(|other| split_name(other) == (field, true));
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

/// The training target for a word, which may be the `first` of its span, the `last`, or both.
pub fn target_tag(tags: &[Tag], field: Option<&str>, first: bool, last: bool) -> Option<usize> {
    let fits = |tag: &Tag| {
        let fits_position = if first { tag.opens } else { tag.continues };
        fits_position && tag.field.as_deref() == field
    };
    (0..tags.len()).filter(|at| fits(&tags[*at])).min_by_key(|at| tags[*at].closes != last)
}

/// The likeliest tags among which every `I-` carries on a span of its own field (Viterbi).
pub fn best_path(tags: &[Tag], logits: &[(usize, Vec<f32>)]) -> Vec<usize> {
    let carried_on = |tag: &Tag| (0..tags.len()).filter(|other| tag.carries_on(&tags[*other])).collect();
    let predecessors: Vec<Vec<usize>> = tags.iter().map(carried_on).collect();
    // For each tag, the score of the best path that ends in it. A text starts outside any span.
    let mut totals: Vec<f32> =
        tags.iter().map(|tag| if tag.field.is_none() { 0.0 } else { f32::MIN }).collect();
    let mut backpointers = Vec::with_capacity(logits.len());
    for (_, word_logits) in logits {
        let overall = best_of(&totals, 0..tags.len()).unwrap_or(0);
        let mut previous = vec![overall; tags.len()];
        for (at, tag) in tags.iter().enumerate() {
            if !tag.opens {
                previous[at] = best_of(&totals, predecessors[at].iter().copied()).unwrap_or(overall);
            }
        }
        totals = previous
            .iter()
            .zip(word_logits)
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

fn best_of(totals: &[f32], among: impl Iterator<Item = usize>) -> Option<usize> {
    among.max_by(|a, b| totals[*a].total_cmp(&totals[*b]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(names: &str, iob1: bool) -> Vec<Tag> {
        let names: Vec<String> = names.split(' ').map(String::from).collect();
        Tag::parse_all(&names, iob1)
    }

    #[test]
    fn a_checkpoints_own_scheme_is_trained_on_and_read() {
        let bioes = parse("B-a E-a I-a O S-a", false);
        let target = |first, last| target_tag(&bioes, Some("a"), first, last);
        assert_eq!(target(true, false), Some(0));
        assert_eq!(target(false, false), Some(2));
        assert_eq!(target(false, true), Some(1));
        assert_eq!(target(true, true), Some(4));

        let inside = &bioes[2];
        assert!(inside.carries_on(&bioes[0]));
        assert!(!inside.carries_on(&bioes[1]));
        assert!(inside.carries_on(&bioes[2]));
        assert!(!inside.carries_on(&bioes[4]));

        let logits = [(0, vec![8.0, -2.0, -2.0]), (3, vec![-1.0, -2.0, 8.0])];
        assert_eq!(best_path(&parse("O B-a I-a", false), &logits), [0, 0]);
        assert_eq!(best_path(&parse("O B-a I-a", true), &logits), [0, 2]);
    }
}
