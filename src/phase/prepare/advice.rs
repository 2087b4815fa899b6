//! What `prepare` says of a recipe that would do better in another way.

use std::collections::BTreeMap;

use jiff::civil::Date;
use toolkit_runtime::head::HeadKind;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::row::Row;
use toolkit_runtime::schema::Schema;
use toolkit_runtime::typed::{NamedType, Types};

use crate::phase::base::BaseName;
use crate::pipeline::Context;
use crate::recipe::{Recipe, SuitedBase, needs_no_writing};

const SAMPLE_ROWS: usize = 2000;

/// One of a task's models.
pub struct PlannedModel {
    name: String,
    head: Option<HeadKind>,
    base: BaseName,
    /// A teacher's size and speed are not what is shipped.
    teaches: bool,
}

impl PlannedModel {
    pub fn all_of(recipe: &Recipe, task: &str) -> Vec<Self> {
        let own = recipe.models.iter().filter(|(_, model)| model.task == task);
        own.map(|(name, model)| Self {
            name: name.clone(),
            head: model.head,
            base: BaseName::new(recipe, name),
            teaches: recipe.models.values().any(|other| other.teacher.as_ref() == Some(name)),
        })
        .collect()
    }

    fn generates(&self, context: &Context) -> bool {
        self.head
            .map_or_else(|| self.base.seems_to_generate(context), |head| head.reads() == Reads::NextToken)
    }
}

/// For a task that a head could answer in one pass, where some of its models generate.
pub fn on_generating(
    context: &Context,
    models: &[PlannedModel],
    rows: &[Row],
    schema: &Schema,
) -> Option<String> {
    let sample: Vec<&Row> = rows.iter().step_by(rows.len().div_ceil(SAMPLE_ROWS).max(1)).collect();
    let shipped: Vec<&PlannedModel> = models.iter().filter(|model| !model.teaches).collect();
    if shipped.is_empty() || !HeadKind::Generate.answers(schema.kind()) || !needs_no_writing(&sample, schema)
    {
        return None;
    }
    let names: Vec<String> = shipped
        .iter()
        .filter(|model| model.generates(context))
        .map(|model| format!("`{}`", model.name))
        .collect();
    (!names.is_empty()).then(|| {
        format!(
            "{} would generate answers that need no writing. A head on an encoder gives them in one pass, and is usually \
             more accurate and quicker to train: set head = \"{}\" and base = \"{}\", and remove `layers`",
            names.join(" and "),
            HeadKind::one_pass(schema.kind()),
            SuitedBase::encoder(sample.iter().map(|row| row.text.as_str())).id()
        )
    })
}

/// For each field without a type, of which many values are dates or numbers that their texts do not spell alike.
pub fn on_missing_types(rows: &[Row], schema: &Schema, types: &Types) -> Vec<String> {
    let sample: Vec<&Row> = rows.iter().step_by(rows.len().div_ceil(SAMPLE_ROWS).max(1)).collect();
    let mut absent: BTreeMap<&str, Vec<(NamedType, &str)>> = BTreeMap::new();
    for (field, value) in sample.iter().flat_map(|row| row.answer.items_outside(&row.text)) {
        let has_digits = value.contains(char::is_numeric);
        if value.parse::<Date>().is_ok() && value.contains('-') {
            absent.entry(field).or_default().push((NamedType::Date, value));
        } else if has_digits && value.parse::<f64>().is_ok() && !schema.is_chosen(field) {
            absent.entry(field).or_default().push((NamedType::Number, value));
        }
    }
    absent.retain(|field, values| !types.fields.contains_key(*field) && 20 * values.len() >= sample.len());
    let warning = |(field, values): (&str, Vec<(NamedType, &str)>)| {
        let (named, first) = values[0];
        format!(
            "`{field}` has values that their texts do not spell alike, such as {first:?}. To find them there, give it the \
             type \"{named}\" in the task's `types`, and set the task's `locale`"
        )
    };
    absent.into_iter().map(warning).collect()
}

/// For each typed field that has them: the training values that have no standard form, as they would have none in use.
pub fn on_unreadable_values(rows: &[Row], types: &Types) -> Vec<String> {
    let mut warnings = Vec::new();
    for field in types.fields.keys() {
        let mut total = 0;
        let mut unreadable = Vec::new();
        for row in rows {
            let own = row.answer.fields().unwrap_or_default().iter().filter(|own| own.name == *field);
            for (own, at) in own.flat_map(|own| (0..own.values.len()).map(move |at| (own, at))) {
                let value = &own.values[at];
                if row.text.contains(value) {
                    let read = types.read(field, value, &row.text, own.starts.get(at).copied());
                    unreadable.extend(read.and_then(Result::err).map(|reason| (row, value, reason)));
                    total += 1;
                }
            }
        }
        if let Some((row, value, reason)) = unreadable.first() {
            warnings.push(format!(
                "{} of the {total} values of `{field}` have no standard form, and such a value is given as null; the first is \
                 {value:?}, on line {}: {reason}",
                unreadable.len(),
                row.line
            ));
        }
    }
    warnings
}
