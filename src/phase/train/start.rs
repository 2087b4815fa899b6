//! All that comes before the first step: the head, the vocabulary, and the rows that fit.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use ndarray::s;

use super::{SPEC, Train};
use crate::data::{Row, SetAside};
use crate::error::{bad_input, suggest};
use crate::export::gguf;
use crate::model::base::Base;
use crate::model::{Architecture, Output, Part, Role, Weights, narrow};
use crate::phase::{Context, Phase, prepare};
use crate::recipe::{ClassWeights, Head, Vocabulary};
use crate::runtime::Runtime;
use crate::store::Digest;
use crate::task::prompt::TURN_END;
use crate::task::{Schema, Spec, Task, Tokenizer};
use crate::train::prototypes;

pub struct Start {
    pub base: Base,
    pub output: Output,
    pub task: Task,
    /// For each twin token, its word; see `task::answer_tokens`.
    pub opened: Arc<[usize]>,
    pub rows: Vec<Row>,
    pub set_aside: Vec<SetAside>,
    pub trains: bool,
}

/// Common tokens kept beside those of the training rows. An encoder's worth lies in the words that it knows.
pub fn default_budget(head: Head) -> usize {
    if head == Head::Generate { 2000 } else { 12_000 }
}

impl Start {
    pub fn weights(&self, shape: &Architecture, layers: &[usize]) -> Result<Weights> {
        let (base, wide) = (&self.base.architecture, self.base.shape(layers, &self.output));
        let mut weights = self.base.weights(&wide, layers, wide.slots())?;
        if shape.intermediate_size < wide.intermediate_size {
            weights = narrow(&wide, weights, &self.sample(), shape.intermediate_size)?;
        }
        let is_cut_decoder = self.trains
            && base.output == Output::Tokens
            && base.family.decoder
            && layers.len() < base.layers.len();
        if is_cut_decoder && !matches!(self.task.spec.schema, Schema::Fields { .. }) {
            spread_attention(&mut weights, shape, layers.len() - 1);
        }
        if self.output != Output::Tokens && self.output != base.output {
            return prototypes::fill_head(&self.task, &self.rows, shape, weights);
        } else if is_cut_decoder {
            // It is sure of itself and wrong. Left so, its first steps flatten what the layers know.
            weights.entry(Part::FinalNorm.slot()).and_modify(|norm| *norm *= 0.3);
        }
        Ok(weights)
    }

    /// The ids of training rows from all over the file, 8,192 tokens or so.
    fn sample(&self) -> Vec<Vec<u32>> {
        let (mut rows, mut tokens): (Vec<&Row>, _) = (self.rows.iter().collect(), 0);
        rows.sort_by_cached_key(|row| Digest::of(&row.text));
        let ids = rows.into_iter().filter_map(|row| Some(self.task.examples(row, 0).ok()?.pop()?.ids));
        ids.take_while(|ids| {
            tokens += ids.len();
            tokens - ids.len() < 8192
        })
        .collect()
    }
}

/// A label is read at the last token, whose pretrained heads look at its neighbours and at little else. With small
/// queries it starts from the mean of the text, and learns where to look from there.
fn spread_attention(weights: &mut Weights, shape: &Architecture, layer: usize) {
    const SHARPNESS: f32 = 0.05;
    let (queries, qkv) = (shape.num_attention_heads * shape.head_dim, Part::Qkv.of(layer));
    if let Some(norm) = weights.get_mut(&Part::QueryNorm.of(layer)) {
        *norm *= SHARPNESS;
        return;
    }
    for (slot, part) in [(qkv, s![..queries, ..]), (qkv.with(Role::Bias), s![.., ..queries])] {
        weights.entry(slot).and_modify(|all| all.slice_mut(part).mapv_inplace(|value| value * SHARPNESS));
    }
}

impl Train<'_> {
    pub(super) fn fault(
        &self,
        context: &Context,
        keys: &[&str],
        message: impl AsRef<str>,
        help: impl Into<String>,
    ) -> anyhow::Error {
        context.recipe.source.error(&[&["models", self.name], keys].concat(), message, help)
    }

    pub(super) fn start(&self, context: &Context) -> Result<Start> {
        let (model, mut base) =
            (self.model, Base::open(&self.location(context)?.context("the base is not pinned")?)?);
        let mut rows: Vec<Row> = context.read(&self.prepared(), prepare::TRAIN)?;
        let (schema, trains) = (Schema::learn(&rows), model.train.epochs != Some(0));
        let head = self.head(context, &base.architecture, &schema)?;
        let mut spec = Spec::new(head, schema, &model.formats, &rows, model.max_length);
        let output = self.output(context, &mut base.architecture, &mut spec)?;
        if let Some(parent) = model.parent.as_ref().filter(|_| !trains) {
            spec.inside_opens = context.read::<Spec>(&Phase::Train.of(parent), SPEC)?.inside_opens;
        }
        let has_own_head = output != Output::Tokens && output == base.architecture.output;
        self.check_settings(context, &spec, &base.architecture)?;

        frame(&mut base, head, has_own_head).with_context(|| base.location.clone())?;
        if model.exports.iter().any(|export| Runtime::of(*export) == Runtime::Llama) {
            gguf::tokenizer::keys(&base.vocab, head == Head::Generate)
                .with_context(|| base.location.clone())?;
        }
        let mut opened = Vec::new();
        if model.vocabulary.map_or(trains || !has_own_head, |chosen| chosen == Vocabulary::Trim) {
            let used = spec.tokens_in_use(&rows, &Tokenizer::new(&base.vocab)?)?;
            base.vocab.trim(used, model.vocabulary_budget.unwrap_or(default_budget(head)));
            if head == Head::Generate && trains {
                opened = base.vocab.add_answer_tokens(&spec.schema)?;
            }
        }
        let tokenizer = Tokenizer::new(&base.vocab)?;
        let task = Task::new(spec.fit(&rows, &tokenizer, base.architecture.positions)?, tokenizer)?;

        let mut set_aside = Vec::new();
        rows.retain(|row| {
            let prompts = 0..if trains || !has_own_head { task.spec.formats() } else { 0 };
            let fault = prompts.into_iter().find_map(|prompt| task.examples(row, prompt).err());
            fault
                .map(|fault| set_aside.push(SetAside { line: row.line.clone(), reason: fault.to_string() }))
                .is_none()
        });
        if let Some(SetAside { line, reason }) = set_aside
            .first()
            .filter(|_| rows.is_empty() || (head == Head::Spans && set_aside.len() > rows.len()))
        {
            let message = format!(
                "{} of {} training rows do not fit the model; on line {line}, {reason}",
                set_aside.len(),
                set_aside.len() + rows.len()
            );
            let help = match head {
                Head::Spans => {
                    "a spans head can only mark what stands in the text; use head = \"generate\" on a decoder"
                }
                _ => "raise `max_length`, or choose a base with more positions",
            };
            return Err(bad_input(message, help));
        }
        Ok(Start { base, output, task, opened: opened.into(), rows, set_aside, trains })
    }

    fn check_settings(&self, context: &Context, spec: &Spec, base: &Architecture) -> Result<()> {
        let (train, names) = (&self.model.train, spec.schema.names());
        if train.class_weights.is_some() && spec.head != Head::Label {
            return Err(self.fault(
                context,
                &["train", "class_weights"],
                "only a label head has class weights",
                "set head = \"label\", or remove them",
            ));
        } else if train.freeze > base.layers.len() {
            return Err(self.fault(
                context,
                &["train", "freeze"],
                format!("the base has only {} layers", base.layers.len()),
                "freeze fewer",
            ));
        } else if let Some(ClassWeights::Given(weights)) = &train.class_weights
            && let Some(unknown) = weights.keys().find(|label| !names.contains(&label.as_str()))
        {
            return Err(self.fault(
                context,
                &["train", "class_weights"],
                format!("the rows have no label `{unknown}`"),
                suggest(unknown, names),
            ));
        }
        Ok(())
    }
}

/// Gives a decoder the tokens that its new head needs around a text.
fn frame(base: &mut Base, head: Head, has_own_head: bool) -> Result<()> {
    let [bos, eos, pad] = ["bos_token_id", "eos_token_id", "pad_token_id"].map(|key| base.token_id(key));
    let vocab = &mut base.vocab;
    if has_own_head || !base.architecture.family.decoder {
        let named = vocab.tokens.iter().find(|token| pad.is_some_and(|pad| token.sources == [pad]));
        vocab.padding = vocab.padding.take().or(named.map(|token| token.text.clone()));
        return Ok(());
    }
    vocab.add_turn_markers(bos, eos);
    match head {
        Head::Generate => vocab.make_reversible()?,
        // The label is read from a last token that is the same for every text.
        Head::Label => vocab.after = Some(TURN_END.into()),
        // A decoder's first token is a sink for attention, and says little of itself.
        Head::Spans => drop(vocab.before.get_or_insert(TURN_END.into())),
    }
    Ok(())
}
