//! A spans head's tags, and which may follow which.

use super::Schema;

#[derive(Clone, Debug)]
pub struct Tag {
    /// `None` outside any span.
    pub field: Option<String>,
    /// May start a span, may carry one on, and must end it.
    opens: bool,
    continues: bool,
    closes: bool,
}

/// BIO: `O`, then `B-` and `I-` for each field.
pub fn tag_names(schema: &Schema) -> Vec<String> {
    let each = schema.names().into_iter().flat_map(|name| [format!("B-{name}"), format!("I-{name}")]);
    ["O".to_owned()].into_iter().chain(each).collect()
}

impl Tag {
    /// Reads a checkpoint's tags too: BIOES, BILOU, bare names or, with `inside_opens`, IOB1.
    pub fn parse_all(names: &[String], inside_opens: bool) -> Vec<Self> {
        let split = |name: &'_ String| match name.split_at_checked(2) {
            _ if name == "O" => (None, true),
            Some(("B-" | "S-" | "U-", field)) => (Some(field.to_owned()), true),
            Some(("I-" | "E-" | "L-", field)) => (Some(field.to_owned()), false),
            _ => (Some(name.clone()), false),
        };
        let parts: Vec<_> = names.iter().map(split).collect();
        let tag = |(name, (field, begins)): (&String, &(Option<String>, bool))| Self {
            field: field.clone(),
            opens: *begins || inside_opens || !parts.contains(&(field.clone(), true)),
            continues: !begins,
            closes: matches!(name.get(..2), Some("S-" | "U-" | "E-" | "L-")),
        };
        names.iter().zip(&parts).map(tag).collect()
    }

    pub fn carries_on(&self, before: &Self) -> bool {
        self.continues && !before.closes && self.field == before.field
    }
}

/// The tag to teach for a word, which may be the `first` of its span, the `last`, or both.
pub fn taught(tags: &[Tag], field: Option<&str>, first: bool, last: bool) -> Option<usize> {
    let fits = |tag: &Tag| tag.field.as_deref() == field && if first { tag.opens } else { tag.continues };
    (0..tags.len()).filter(|at| fits(&tags[*at])).min_by_key(|at| tags[*at].closes != last)
}

/// The likeliest tags among which every `I-` carries on a span of its own field (Viterbi).
pub fn best_path(tags: &[Tag], logits: &[(usize, Vec<f32>)]) -> Vec<usize> {
    let kin = |tag: &Tag| (0..tags.len()).filter(|other| tag.carries_on(&tags[*other])).collect();
    let kin: Vec<Vec<usize>> = tags.iter().map(kin).collect();
    let best = |totals: &[f32], among: &mut dyn Iterator<Item = usize>| {
        among.max_by(|a, b| totals[*a].total_cmp(&totals[*b]))
    };
    let mut totals: Vec<f32> =
        tags.iter().map(|tag| if tag.field.is_none() { 0.0 } else { f32::MIN }).collect();
    let mut origins = Vec::with_capacity(logits.len());
    for (_, logits) in logits {
        let overall = best(&totals, &mut (0..tags.len())).unwrap_or(0);
        let origin = |tag: usize| {
            if tags[tag].opens {
                overall
            } else {
                best(&totals, &mut kin[tag].iter().copied()).unwrap_or(overall)
            }
        };
        let from: Vec<usize> = (0..tags.len()).map(origin).collect();
        totals =
            from.iter().zip(logits).map(|(from, logit)| totals[*from] - totals[overall] + logit).collect();
        origins.push(from);
    }
    let mut tag = best(&totals, &mut (0..tags.len())).unwrap_or(0);
    let mut path: Vec<usize> = origins
        .iter()
        .rev()
        .map(|from| {
            let before = from[tag];
            std::mem::replace(&mut tag, before)
        })
        .collect();
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoints_own_scheme_is_taught_and_read() {
        let parse =
            |names: &str, iob1| Tag::parse_all(&Vec::from_iter(names.split(' ').map(String::from)), iob1);
        let bioes = parse("B-a E-a I-a O S-a", false);
        let words = [(true, false), (false, false), (false, true), (true, true)];
        assert_eq!(words.map(|(first, last)| taught(&bioes, Some("a"), first, last).unwrap()), [0, 2, 1, 4]);
        assert_eq!(
            [0, 1, 2, 4].map(|before| bioes[2].carries_on(&bioes[before])),
            [true, false, true, false]
        );

        let logits = [(0, vec![8.0, -2.0, -2.0]), (3, vec![-1.0, -2.0, 8.0])];
        assert_eq!([false, true].map(|iob1| best_path(&parse("O B-a I-a", iob1), &logits)), [[0, 0], [0, 2]]);
    }
}
