//! Which head a model gets, and whether the checkpoint's own is kept.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Train;
use crate::error::suggest;
use crate::model::{Architecture, Output};
use crate::phase::Context;
use crate::recipe::Head;
use crate::task::schema::{FieldRule, Listed, Values};
use crate::task::{Schema, Spec, Tag, tag_names};

impl Train<'_> {
    /// A decoder generates, unless it comes with another head. An encoder cannot.
    pub(super) fn head(&self, context: &Context, base: &Architecture, schema: &Schema) -> Result<Head> {
        let direct = if matches!(schema, Schema::Fields { .. }) { Head::Spans } else { Head::Label };
        match self.model.head {
            Some(Head::Generate) if !base.family.decoder => {
                let message = format!("{} is an encoder, and cannot generate", base.family.model_type);
                Err(self.fault(
                    context,
                    &["head"],
                    message,
                    format!("choose \"{direct}\", or a decoder as the base"),
                ))
            }
            Some(head) => Ok(head),
            None => {
                Ok(if base.family.decoder && base.output == Output::Tokens { Head::Generate } else { direct })
            }
        }
    }

    /// The checkpoint's own head is kept if it has the task's labels, or if nothing is to be trained.
    pub(super) fn output(
        &self,
        context: &Context,
        base: &mut Architecture,
        spec: &mut Spec,
    ) -> Result<Output> {
        let wanted: BTreeSet<String> = spec.schema.names().into_iter().map(str::to_owned).collect();
        let several = matches!(spec.schema, Schema::Labels { .. });
        let fresh = match spec.head {
            Head::Generate => Output::Tokens,
            Head::Label => Output::Label { labels: wanted.iter().cloned().collect(), several },
            Head::Spans => Output::Tags(tag_names(&spec.schema)),
        };
        let own: Vec<String> = match (&mut base.output, spec.head) {
            (Output::Label { labels, several: theirs }, Head::Label)
                if *theirs == several || self.model.train.epochs == Some(0) =>
            {
                if *theirs != several {
                    let help =
                        "give the rows in the checkpoint's form (`label` or `labels`), or train a new head";
                    return Err(self.fault(
                        context,
                        &["base"],
                        "only one of the checkpoint and the rows has several labels a text",
                        help,
                    ));
                }
                let names = self.renaming(context, labels, &wanted)?;
                labels.iter_mut().for_each(|label| label.clone_from(&names[label]));
                labels.clone()
            }
            (Output::Tags(tags), Head::Spans) => {
                let fields: Vec<Option<String>> =
                    Tag::parse_all(tags, false).into_iter().map(|tag| tag.field).collect();
                let names =
                    self.renaming(context, &fields.iter().flatten().cloned().collect::<Vec<_>>(), &wanted)?;
                for (tag, field) in
                    tags.iter_mut().zip(&fields).filter_map(|(tag, field)| Some((tag, field.as_ref()?)))
                {
                    tag.replace_range(tag.len() - field.len().., &names[field]);
                }
                BTreeSet::from_iter(names.into_values()).into_iter().collect()
            }
            _ => return Ok(fresh),
        };
        if self.model.train.epochs != Some(0)
            && (own.len() != wanted.len() || !own.iter().all(|name| wanted.contains(name)))
        {
            return Ok(fresh);
        } else if !own.iter().any(|name| wanted.contains(name)) {
            let help = format!(
                "rename the checkpoint's in the model, as in labels = {{ {:?} = \"...\" }}, or train a new head",
                own.first().map_or("", |name| name)
            );
            return Err(self.fault(
                context,
                &["base"],
                format!("the checkpoint's labels are {own:?}, and the rows' are {wanted:?}"),
                help,
            ));
        }
        match &mut spec.schema {
            Schema::Label { labels } | Schema::Labels { labels } => *labels = own,
            Schema::Fields { fields } => {
                let known = |name: &String| fields.iter().find(|rule| rule.name == *name).cloned();
                let rule = |name: String| {
                    known(&name).unwrap_or(FieldRule { name, values: Values::Words, list: Listed::Several })
                };
                *fields = own.into_iter().map(rule).collect();
            }
        }
        if let Output::Tags(tags) = &base.output {
            spec.tags.clone_from(tags);
        }
        Ok(base.output.clone())
    }

    /// The name that each of a checkpoint's labels goes by: the recipe's, or the rows' spelling of it or of its number.
    fn renaming(
        &self,
        context: &Context,
        own: &[String],
        wanted: &BTreeSet<String>,
    ) -> Result<BTreeMap<String, String>> {
        let given = &self.model.labels;
        if let Some(unknown) = given.keys().find(|name| !own.contains(name) && self.model.parent.is_none()) {
            return Err(self.fault(
                context,
                &["labels", unknown],
                format!("the checkpoint has no label `{unknown}`"),
                suggest(unknown, BTreeSet::from_iter(own)),
            ));
        }
        let by_number = !own.iter().any(|name| wanted.contains(name))
            && wanted.iter().all(|name| name.parse().is_ok_and(|number: usize| number < own.len()));
        let name = |(number, label): (usize, &String)| {
            let spelled = wanted
                .get(label)
                .or_else(|| wanted.iter().find(|name| name.to_lowercase() == label.to_lowercase()));
            let found = given.get(label).or(spelled).cloned().or(by_number.then(|| number.to_string()));
            (label.clone(), found.unwrap_or_else(|| label.clone()))
        };
        Ok(own.iter().enumerate().map(name).collect())
    }
}
