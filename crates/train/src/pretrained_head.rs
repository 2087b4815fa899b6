//! Which head a model gets, and whether the checkpoint's own is kept.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use toolkit_runtime::error::suggest;
use toolkit_runtime::head::{Head, HeadKind};
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::{Output, Reads};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::text::tags::Tag;

use crate::base::Base;
use crate::options::{ModelOptions, PoolingChoice, bad_setting};

/// A decoder generates, unless it comes with another head. An encoder cannot.
pub fn head_kind(options: &ModelOptions, base: &Architecture, schema: &Schema) -> Result<HeadKind> {
    let one_pass = HeadKind::one_pass(schema.kind());
    let may_generate = base.family.decoder && HeadKind::Generate.answers(schema.kind());
    match options.head {
        Some(head) if head.reads() == Reads::NextToken && !base.family.decoder => {
            let message = format!("{} is an encoder, and cannot generate", base.family.model_type);
            Err(bad_setting(&["head"], message, format!("choose \"{one_pass}\", or a decoder as the base")))
        }
        Some(head) => Ok(head),
        None if may_generate && base.output.generates() => Ok(HeadKind::Generate),
        None => Ok(one_pass),
    }
}

/// The checkpoint's own output is kept if it has the task's labels, or if nothing is to be trained. Its classes are
/// renamed in `base`, and `head` adopts them.
pub fn output(
    options: &ModelOptions,
    has_parent: bool,
    base: &mut Architecture,
    head: &mut Head,
) -> Result<Output> {
    let fresh = head.output();
    let theirs = &mut base.output;
    if fresh.generates() || theirs.reads != fresh.reads {
        return Ok(fresh);
    }
    if !head.is_stock() {
        if options.trains() || *theirs == fresh {
            return Ok(fresh);
        }
        let message = "the checkpoint gives only tags, and the task has a label too";
        return Err(bad_setting(&["base"], message, "train it, or set kind = \"extract\""));
    }
    if theirs.loss != fresh.loss {
        if options.trains() {
            return Ok(fresh);
        }
        let message = "only one of the checkpoint and the rows has several labels a text";
        let help = "give the rows in the checkpoint's form (`label` or `labels`), or train a new head";
        return Err(bad_setting(&["base"], message, help));
    }
    let wanted: BTreeSet<String> = head.schema().names().into_iter().map(str::to_owned).collect();
    let renamer = Renamer { given: &options.labels, wanted: &wanted, has_parent };
    let own = if theirs.reads == Reads::EachToken {
        renamer.rename_tags(&mut theirs.classes)?
    } else {
        renamer.rename_labels(&mut theirs.classes)?
    };
    let same_labels = own.len() == wanted.len() && own.iter().all(|name| wanted.contains(name));
    if options.trains() && !same_labels {
        return Ok(fresh);
    }
    if !own.iter().any(|name| wanted.contains(name)) {
        let message = format!("the checkpoint's labels are {own:?}, and the rows' are {wanted:?}");
        let first = own.first().map_or("", String::as_str);
        let help = format!(
            "rename the checkpoint's in the model, as in labels = {{ {first:?} = \"...\" }}, or train a new head"
        );
        return Err(bad_setting(&["base"], message, help));
    }
    head.adopt_classes(&theirs.classes);
    Ok(theirs.clone())
}

/// How a label head pools. A new one on an encoder does as the base was pretrained to, but a pair is compared at its
/// first token.
pub fn pooling(
    options: &ModelOptions,
    base: &Base,
    output: &Output,
    reads_pairs: bool,
    has_parent: bool,
) -> Result<Pooling> {
    let arch = &base.architecture;
    let is_open = output.reads == Reads::Pooled && !arch.family.decoder && *output != arch.output;
    let transformers_can_mean = arch.family.model_type == "modernbert";
    let may_mean = transformers_can_mean || !options.for_transformers;
    let pooling = match options.pooling {
        Some(_) if !is_open && has_parent => arch.pooling,
        Some(_) if !is_open => {
            return Err(bad_setting(
                &["pooling"],
                "only a new label head on an encoder has this setting",
                "remove it",
            ));
        }
        Some(PoolingChoice::First) => Pooling::First,
        Some(PoolingChoice::Mean) => Pooling::Mean,
        None if is_open && may_mean && !reads_pairs && base.pools_mean()? => Pooling::Mean,
        None => arch.pooling,
    };
    if pooling == Pooling::Mean && output.reads == Reads::Pooled && !may_mean {
        let message = format!("Transformers' {} classifier cannot pool the mean", arch.family.model_type);
        let help = "take `safetensors` out of `exports`, or train with pooling = \"first\"";
        return Err(bad_setting(&["exports"], message, help));
    }
    Ok(pooling)
}

struct Renamer<'a> {
    /// The recipe's names for the checkpoint's labels.
    given: &'a BTreeMap<String, String>,
    /// The rows' labels or fields.
    wanted: &'a BTreeSet<String>,
    /// A search's own model has been renamed already.
    has_parent: bool,
}

impl Renamer<'_> {
    /// Returns the new labels.
    fn rename_labels(&self, labels: &mut [String]) -> Result<Vec<String>> {
        let names = self.names(labels)?;
        for label in labels.iter_mut() {
            label.clone_from(&names[label]);
        }
        Ok(labels.to_vec())
    }

    /// Renames the field in each tag, and returns the new fields.
    fn rename_tags(&self, tags: &mut [String]) -> Result<Vec<String>> {
        let fields: Vec<Option<String>> =
            Tag::parse_all(tags, false).into_iter().map(|tag| tag.field).collect();
        let own: Vec<String> = fields.iter().flatten().cloned().collect();
        let names = self.names(&own)?;
        for (tag, field) in tags.iter_mut().zip(&fields) {
            if let Some(field) = field {
                tag.replace_range(tag.len() - field.len().., &names[field]);
            }
        }
        let renamed: BTreeSet<String> = names.into_values().collect();
        Ok(renamed.into_iter().collect())
    }

    /// The name that each of a checkpoint's labels goes by: the recipe's, or the rows' spelling of it or of its number.
    fn names(&self, own: &[String]) -> Result<BTreeMap<String, String>> {
        let Self { given, wanted, has_parent } = *self;
        if !has_parent && let Some(unknown) = given.keys().find(|name| !own.contains(name)) {
            let message = format!("the checkpoint has no label `{unknown}`");
            return Err(bad_setting(
                &["labels", unknown],
                message,
                suggest(unknown, BTreeSet::from_iter(own)),
            ));
        }
        let by_number = !own.iter().any(|name| wanted.contains(name))
            && wanted.iter().all(|name| name.parse().is_ok_and(|number: usize| number < own.len()));
        let mut names = BTreeMap::new();
        for (number, label) in own.iter().enumerate() {
            let in_other_case = || wanted.iter().find(|name| name.to_lowercase() == label.to_lowercase());
            let name = match given.get(label).or(wanted.get(label)).or_else(in_other_case) {
                Some(name) => name.clone(),
                None if by_number => number.to_string(),
                None => label.clone(),
            };
            names.insert(label.clone(), name);
        }
        Ok(names)
    }
}
