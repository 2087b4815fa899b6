//! The baseline that every model is shown beside: linear models on n-grams, which are fitted in seconds.

mod ngrams;
mod svm;
mod tagger;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use toolkit_runtime::columns::Kind;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::prediction::Prediction;
use toolkit_runtime::row::{Answer, Field, Row};
use toolkit_runtime::schema::Schema;

use self::ngrams::TfIdf;
use self::svm::Svm;
use self::tagger::Tagger;

/// It is fitted to a sample of the rows that has no more bytes of text than this.
const MOST_BYTES: usize = 3 << 20;
/// The most values, of those that do not stand in their texts, that are learnt as classes.
const MOST_VALUES: usize = 500;

/// One prediction for each text of each set.
pub fn predict(train: &[Row], sets: &[&[Row]]) -> Vec<Vec<Prediction>> {
    let baseline = Baseline::fit(&sample(train));
    let answer = |row: &Row| Prediction::from(Some(baseline.answer(&row.shown_text())));
    sets.iter().map(|rows| rows.par_iter().map(answer).collect()).collect()
}

/// In an order that owes nothing to the file's.
fn sample(rows: &[Row]) -> Vec<Row> {
    let mut rows: Vec<&Row> = rows.iter().collect();
    rows.par_sort_by_cached_key(|row| Digest::of(&row.text));
    let mut bytes = 0;
    rows.retain(|row| {
        bytes += row.text.len().min(ngrams::MOST_BYTES);
        bytes <= MOST_BYTES
    });
    rows.into_iter().cloned().collect()
}

struct Baseline {
    schema: Schema,
    /// Each a label, or a field with a value that cannot be copied from the text.
    classes: Vec<(String, String)>,
    classifier: Option<(TfIdf, Svm)>,
    tagger: Option<Tagger>,
}

impl Baseline {
    fn fit(rows: &[Row]) -> Self {
        let schema = Schema::learn(rows);
        let extracts = schema.kind() != Kind::Classify;
        let mut members: BTreeMap<(&str, &str), BTreeSet<usize>> = BTreeMap::new();
        for (number, row) in rows.iter().enumerate() {
            let chosen = row.answer.items().into_iter().filter(|(name, _)| schema.is_chosen(name));
            for class in row.answer.items_outside(&row.text).into_iter().chain(chosen) {
                members.entry(class).or_default().insert(number);
            }
        }
        let mut members: Vec<_> = members.into_iter().collect();
        if extracts {
            members.sort_by_key(|((_, value), rows)| (!value.is_empty(), std::cmp::Reverse(rows.len())));
            members.truncate(schema.labels().len() + MOST_VALUES);
        }
        let (classes, members): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let classifier = (!classes.is_empty()).then(|| {
            let texts: Vec<_> = rows.iter().map(|row| row.shown_text()).collect();
            let (tf_idf, vectors) = TfIdf::fit(&texts);
            (tf_idf, Svm::fit(&vectors, &members))
        });
        let classes = classes.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let tagger = extracts.then(|| Tagger::fit(rows, &schema));
        Self { schema, classes, classifier, tagger }
    }

    fn answer(&self, text: &str) -> Answer {
        let margins = self.classifier.as_ref().map(|(tf_idf, svm)| svm.margins(&tf_idf.vector(text)));
        let scored: Vec<_> = self.classes.iter().zip(margins.unwrap_or_default()).collect();
        let labels = scored.iter().filter(|((_, value), _)| value.is_empty());
        let best =
            labels.clone().max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|((label, _), _)| label.clone());
        let fields = || {
            let spans = self.tagger.iter().flat_map(|tagger| tagger.spans(text));
            let given = scored.iter().filter(|((_, value), margin)| !value.is_empty() && *margin > 0.0);
            let given = given.map(|((name, value), _)| Field {
                name: name.clone(),
                values: vec![value.clone()],
                ..Field::default()
            });
            Field::of_spans(text, spans.collect()).into_iter().chain(given).collect()
        };
        match self.schema {
            Schema::Label { .. } => Answer::Label(best.unwrap_or_default()),
            Schema::Labels { .. } => Answer::Labels(
                labels.filter(|(_, margin)| *margin > 0.0).map(|((label, _), _)| label.clone()).collect(),
            ),
            Schema::Fields { .. } => Answer::Fields(fields()),
            Schema::Record { .. } => Answer::Record { label: best, fields: fields() },
        }
    }
}

#[cfg(test)]
mod tests {
    use toolkit_runtime::row::Line;
    use toolkit_runtime::score::metrics::main_score;

    use super::*;

    fn score(row: impl Fn(usize) -> (String, Answer)) -> f64 {
        let rows: Vec<Row> =
            (0..120).map(row).map(|(text, answer)| Row::new(Line::Number(1), text, answer)).collect();
        main_score(&rows[90..], &predict(&rows[..90], &[&rows[90..]])[0])
    }

    #[test]
    fn labels_are_told_by_parts_of_words_that_were_never_seen_whole() {
        let stems = ["Rechnung", "Lieferung", "Kündigung"];
        let text = |n: usize| format!("wegen der {}{n}frage", stems[n % 3]);
        assert_eq!(score(|n| (text(n), Answer::Label(stems[n % 3].into()))), 1.0);
        let labels = |n: usize| stems[..n % 3].iter().map(|stem| stem.to_string()).collect();
        assert_eq!(score(|n| (text(n), Answer::Labels(labels(n)))), 1.0);
    }

    #[test]
    fn values_are_copied_by_their_context_or_chosen_from_those_seen() {
        let row = |n: usize| {
            let (word, urgency) = [("now", "high"), ("sometime", "low")][n % 2];
            let city = format!("Ö{n} Town");
            let field = |name: &str, value: &str| Field {
                name: name.into(),
                values: vec![value.into()],
                ..Field::default()
            };
            (
                format!("send it to {city} {word}"),
                Answer::Fields(vec![field("city", &city), field("urgency", urgency)]),
            )
        };
        assert_eq!(score(row), 1.0);
    }
}
