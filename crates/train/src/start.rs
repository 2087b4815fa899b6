//! All that comes before the first step: the head, the vocabulary, the rows that fit and the first weights.

use std::sync::Arc;

use anyhow::{Context, Result};
use ndarray::s;
use toolkit_runtime::digest::Digest;
use toolkit_runtime::error::{bad_input, suggest};
use toolkit_runtime::head::Head;
use toolkit_runtime::head::interface::HeadOptions;
use toolkit_runtime::model::architecture::{Architecture, Pooling};
use toolkit_runtime::model::output::{Output, Reads};
use toolkit_runtime::model::param::{Module, ParamKind};
use toolkit_runtime::model::trained::Model;
use toolkit_runtime::model::weights::Weights;
use toolkit_runtime::row::{Row, SetAside};
use toolkit_runtime::schema::Schema;
use toolkit_runtime::task::Task;
use toolkit_runtime::text::pieces::PAIR;
use toolkit_runtime::text::tokenizer::Tokenizer;
use toolkit_runtime::text::vocab::TURN_END;
use toolkit_runtime::typed::{FieldType, NamedType};
use toolkit_store::log;

use crate::base::Base;
use crate::batcher::windows_of;
use crate::device::TrainDevice;
use crate::few_shot::{self, FewShot, Hints};
use crate::options::{ClassWeights, ModelOptions, PoolingChoice, Vocabulary, bad_setting};
use crate::plan::Plan;
use crate::prune::prune_mlps;
use crate::settings::Settings;
use crate::speed::{Size, random_weights};
use crate::student::settings::FullTraining;
use crate::student::{self, narrow};
use crate::training::{Clock, Training};
use crate::vocabulary::{Fragments, Trimming};
use crate::{pretrained_head, prototypes, teacher};

/// About how many tokens of the training rows decide what a student keeps, and show how long the rows are.
const SAMPLE_TOKENS: usize = 8192;

pub struct Start {
    pub options: ModelOptions,
    pub base: Base,
    pub output: Output,
    pub task: Task,
    /// For each twin token, its word; see `decode::answer_tokens`.
    pub opened: Arc<[usize]>,
    pub rows: Vec<Row>,
    pub set_aside: Vec<SetAside>,
    /// Whether the base is a model that was trained here: by a search, or for an earlier version.
    pub has_parent: bool,
    /// For a new head on a sentence encoder, where there are few rows of each label.
    pub few_shot: Option<FewShot>,
    /// How many unlabelled texts a teacher answers.
    pub taught: usize,
    pub keeps_last_epoch: bool,
    fragments: Option<Fragments>,
}

impl Start {
    /// `parent` is the head of a base that was trained here.
    pub fn new(
        base: Base,
        rows: Vec<Row>,
        hints: Hints,
        options: &ModelOptions,
        parent: Option<&Head>,
    ) -> Result<Self> {
        Self::build(base, rows, hints, options, parent, true)
    }

    /// One that is good only for its sizes. It needs none of the base's weights.
    pub fn outline(
        base: Base,
        rows: Vec<Row>,
        hints: Hints,
        options: &ModelOptions,
        parent: Option<&Head>,
    ) -> Result<Self> {
        Self::build(base, rows, hints, options, parent, false)
    }

    fn build(
        mut base: Base,
        mut rows: Vec<Row>,
        hints: Hints,
        options: &ModelOptions,
        parent: Option<&Head>,
        reads_weights: bool,
    ) -> Result<Self> {
        let trains = options.trains();
        let has_parent = parent.is_some();
        let mut head = new_head(&base, &rows, options, parent)?;
        base.extend_head(&head.output());
        let output = pretrained_head::output(options, has_parent, &mut base.architecture, &mut head)?;
        check_settings(options, &head, &base.architecture)?;

        let has_own_head = !output.generates() && output == base.architecture.output;
        let needs_examples = trains || !has_own_head;
        frame(&mut base, output.reads, has_own_head).with_context(|| base.name.clone())?;
        if reads_weights && output.generates() && base.untie_distinct_head()? {
            log::warn(format_args!(
                "{}: its config ties the head to the token table, but it has its own, which is kept",
                base.name
            ));
        }
        let reads_pairs = !base.vocab.between().is_empty() && rows.iter().any(|row| row.text.contains(PAIR));
        base.architecture.pooling =
            pretrained_head::pooling(options, &base, &output, reads_pairs, has_parent)?;
        let is_new = trains && !has_parent && !has_own_head && !hints.has_teacher;
        let taught = if hints.has_teacher { hints.unlabelled.len() } else { 0 };
        let mut few_shot = None;
        if let Schema::Label { labels } = head.schema()
            && is_new
            && output.reads == Reads::Pooled
            && base.architecture.pooling == Pooling::Mean
            && few_shot::are_few(rows.len(), labels.len())
        {
            few_shot = Some(FewShot::new(&head.schema().names(), &mut rows, hints));
        }
        let mut opened = Vec::new();
        let mut fragments = None;
        let trims = options.vocabulary.map_or(needs_examples, |chosen| chosen == Vocabulary::Trim);
        // A staged model keeps the tokens that it has learnt.
        let is_limited = options.vocabulary_budget.is_some() || options.most_tokens.is_some();
        if trims && (!base.is_staged() || is_limited) {
            if !output.generates() {
                head.fit_lengths(&Tokenizer::new(&base.vocab)?, &rows, base.architecture.positions)?;
            }
            let with_unlabelled = few_shot.as_ref().map(|few| [rows.as_slice(), &few.unlabelled].concat());
            let rows = with_unlabelled.as_ref().unwrap_or(&rows);
            let has_few_rows = few_shot.is_some();
            fragments = Trimming { head: &head, rows, options, has_parent, reads_weights, has_few_rows }
                .apply(&mut base)?;
        }
        if trims && output.generates() && trains {
            opened = base.vocab.add_answer_tokens(head.schema())?;
        }
        let tokenizer = Tokenizer::new(&base.vocab)?;
        base.architecture.pair_separator = tokenizer.after.filter(|_| reads_pairs);
        head.fit_lengths(&tokenizer, &rows, base.architecture.positions)?;
        let task = Task::new(head, tokenizer)?;
        let set_aside = if needs_examples { set_aside_misfits(&task, &mut rows)? } else { Vec::new() };
        let options = options.clone();
        Ok(Self {
            keeps_last_epoch: keeps_last_epoch(&options, output.reads),
            options,
            base,
            output,
            task,
            opened: opened.into(),
            rows,
            set_aside,
            has_parent,
            few_shot,
            taught,
            fragments,
        })
    }

    /// With few rows, settles what else is trained on, and the head to start from.
    pub fn study(&mut self, layers: &[usize], device: &TrainDevice) -> Result<()> {
        let Some(few_shot) = &mut self.few_shot else { return Ok(()) };
        let arch = self.base.cut(layers, &self.output);
        let weights = self.base.weights(&arch, layers, arch.params())?;
        few_shot.study(&self.task, &mut self.rows, (&arch, weights), device)
    }

    /// Takes on the length and the epochs that fit a time budget.
    pub fn follow(&mut self, plan: &Plan) -> Result<()> {
        let Task { head, tokenizer, .. } = &mut self.task;
        if plan.max_length < head.lengths().max_length {
            head.fit_lengths(tokenizer, &self.rows, plan.max_length + tokenizer.framed(&[]).len())?;
        }
        self.options.train.epochs = Some(plan.epochs);
        self.options.train.steps = plan.steps;
        self.options.train.freeze = self.options.train.freeze.min(plan.layers);
        Ok(())
    }

    /// Those of some further rows that can be trained on. The others are set aside.
    pub fn fitting(&mut self, mut rows: Vec<Row>) -> Vec<Row> {
        self.set_aside.extend(misfits(&self.task, &mut rows));
        rows
    }

    /// The base's, cut to `layers`, and in a student's shape.
    pub fn architecture(&self, layers: &[usize]) -> Result<Architecture> {
        let cut = self.base.cut(layers, &self.output);
        let Some(shape) = self.options.student else { return Ok(cut) };
        let may_pool_mean =
            !self.options.for_transformers && self.options.pooling != Some(PoolingChoice::First);
        shape.architecture(cut, self.task.head.lengths().context, may_pool_mean)
    }

    /// With random weights, which show its size and speed as well as any.
    pub fn untrained(&self, layers: &[usize]) -> Result<Model> {
        let architecture = self.architecture(layers)?;
        Ok(Model { weights: random_weights(&architecture), architecture, vocab: self.base.vocab.clone() })
    }

    /// The base with every layer, and with this head and vocabulary.
    fn whole(&self) -> (Vec<usize>, Architecture) {
        let layers: Vec<usize> = (0..self.base.architecture.layers.len()).collect();
        let architecture = self.base.cut(&layers, &self.output);
        (layers, architecture)
    }

    fn mean_tokens(&self) -> usize {
        let sample = self.sample();
        (sample.iter().map(Vec::len).sum::<usize>() / sample.len().max(1)).max(1)
    }

    /// How many altered copies of the rows a teacher answers.
    pub fn altered_count(&self) -> usize {
        teacher::altered_count(self.rows.len(), self.mean_tokens())
    }

    pub fn settings(&self, architecture: &Architecture) -> Settings {
        let tokens = self.mean_tokens();
        let rows = windows_of(&self.task, &self.rows);
        let schema = self.task.head.schema();
        let mut given = self.options.train.clone();
        if self.few_shot.is_some() {
            given = few_shot::settings(&given, architecture, rows);
        }
        if self.options.student.is_some() {
            let (_, whole) = self.whole();
            let targets = if self.output.reads == Reads::EachToken { tokens } else { 1 };
            let settings = Settings::new(&given, &whole, schema, rows, tokens);
            let size = Size { tokens, targets };
            let full = FullTraining { architecture: &whole, settings, rows, taught: self.taught, size };
            given = student::settings::settings(&given, architecture, &full);
        }
        Settings::new(&given, architecture, schema, rows, tokens)
    }

    /// Fails if the base lacks a tensor of these layers, or holds a damaged one.
    pub fn check_weights(&self, layers: &[usize]) -> Result<()> {
        let arch = self.base.cut(layers, &self.output);
        self.base.weights(&arch, layers, arch.params())?;
        Ok(())
    }

    /// The training of the base, cut to `layers`.
    pub fn training<'a>(
        &'a self,
        name: &'a str,
        layers: &[usize],
        validation: &'a [Row],
        device: &'a TrainDevice,
    ) -> Result<Training<'a>> {
        let architecture = self.architecture(layers)?;
        let layers = layers.to_vec();
        Ok(Training {
            name,
            task: &self.task,
            train: &self.rows,
            validation,
            spare: &[],
            has_seen_validation: false,
            keeps_last_epoch: self.keeps_last_epoch,
            // A record has many parts, and can be wrong in many rows at a high F1.
            stops_when_solved: self.keeps_last_epoch
                && self.options.student.is_none()
                && self.task.head.is_stock(),
            settings: self.settings(&architecture),
            clock: Clock::Unlimited,
            device,
            architecture,
            opened: self.opened.clone(),
            fragments: self.fragments.as_ref(),
            start: Box::new(move |arch| self.weights(arch, &layers, device)),
        })
    }

    fn weights(&self, arch: &Architecture, layers: &[usize], device: &TrainDevice) -> Result<Weights> {
        let base = &self.base.architecture;
        if arch.hidden_size < base.hidden_size {
            let (every, whole) = self.whole();
            let parent = (&whole, self.base.weights(&whole, &every, whole.params())?);
            let weights =
                narrow::first_weights(parent, arch, layers, &self.sample(), self.options.train.seed)?;
            return prototypes::fill_head(&self.task, &self.rows, arch, weights, device);
        }
        let unpruned = self.base.cut(layers, &self.output);
        let mut weights = self.base.weights(&unpruned, layers, unpruned.params())?;
        if arch.intermediate_size < unpruned.intermediate_size {
            weights = prune_mlps(&unpruned, weights, &self.sample(), arch.intermediate_size)?;
        }
        let is_cut_decoder = self.options.trains()
            && base.output.generates()
            && base.family.decoder
            && layers.len() < base.layers.len();
        if is_cut_decoder && !matches!(self.task.head.schema(), Schema::Fields { .. }) {
            spread_attention(&mut weights, arch, layers.len() - 1);
        }
        if let Some(FewShot { learnt: Some(learnt), .. }) = &self.few_shot {
            weights.insert(Module::Head.param(), learnt.head.clone());
            return Ok(weights);
        }
        if !self.output.generates() && self.output != base.output {
            return prototypes::fill_head(&self.task, &self.rows, arch, weights, device);
        }
        if !self.base.new_classes.is_empty() {
            return prototypes::fill_classes(
                &self.task,
                &self.rows,
                arch,
                weights,
                &self.base.new_classes,
                device,
            );
        }
        if is_cut_decoder {
            // It is sure of itself and wrong. Left so, its first steps flatten what the layers know.
            weights.entry(Module::FinalNorm.param()).and_modify(|norm| *norm *= 0.3);
        }
        Ok(weights)
    }

    /// The ids of training rows from all over the file.
    fn sample(&self) -> Vec<Vec<u32>> {
        let mut rows: Vec<&Row> = self.rows.iter().collect();
        rows.sort_by_cached_key(|row| Digest::of(&row.text));
        let mut sample = Vec::new();
        let mut tokens = 0;
        for row in rows {
            if tokens >= SAMPLE_TOKENS {
                break;
            }
            if let Some(example) = self.task.examples(row, 0).unwrap_or_default().pop() {
                tokens += example.ids.len();
                sample.push(example.ids);
            }
        }
        sample
    }
}

/// The best of several epochs is often only the luckiest. A search's student does not overfit its teacher's answers, nor
/// a tagger its rows within the default schedule, and both gain most as the learning rate comes down.
fn keeps_last_epoch(options: &ModelOptions, reads: Reads) -> bool {
    let has_usual_schedule = options.train.epochs.is_none() && options.train.patience.is_none();
    (reads == Reads::EachToken && has_usual_schedule)
        || (options.student.is_some() && reads != Reads::NextToken)
}

/// A staged model's labels or fields stay, though the rows may lack them.
fn new_head(base: &Base, rows: &[Row], options: &ModelOptions, parent: Option<&Head>) -> Result<Head> {
    let trains = options.trains();
    // A few new rows may not show that a field has a closed list.
    let mut types = options.types.clone();
    for rule in parent.iter().flat_map(|parent| parent.schema().rules()).filter(|rule| rule.is_chosen()) {
        types.entry(rule.name.clone()).or_insert(FieldType::Named(NamedType::Choice));
    }
    let mut schema = Schema::learn_typed(rows, &types);
    let mut reading = options.reading.clone();
    if let Some(parent) = parent {
        schema.include(parent.schema());
        if !trains {
            reading.max_length.get_or_insert(parent.lengths().max_length);
        }
    }
    let kind = pretrained_head::head_kind(options, &base.architecture, &schema)?;
    let mut head =
        Head::new(kind, HeadOptions { schema, rows, formats: &options.formats, reading: &reading, trains });
    if let Some(parent) = parent.filter(|_| !trains || base.is_staged()) {
        head.inherit(&**parent);
    }
    Ok(head)
}

/// Takes out the rows that cannot be trained on.
fn misfits(task: &Task, rows: &mut Vec<Row>) -> Vec<SetAside> {
    let mut set_aside = Vec::new();
    for row in std::mem::take(rows) {
        match (0..task.head.formats()).find_map(|prompt| task.examples(&row, prompt).err()) {
            Some(fault) => set_aside.push(SetAside { line: row.line, reason: fault.to_string() }),
            None => rows.push(row),
        }
    }
    set_aside
}

/// Fails if too few rows are left.
fn set_aside_misfits(task: &Task, rows: &mut Vec<Row>) -> Result<Vec<SetAside>> {
    let set_aside = misfits(task, rows);
    let tags = task.head.kind().reads() == Reads::EachToken;
    let too_few = rows.is_empty() || (tags && set_aside.len() > rows.len());
    if too_few && let Some(SetAside { line, reason }) = set_aside.first() {
        let count = set_aside.len();
        let total = count + rows.len();
        let message =
            format!("{count} of {total} training rows do not fit the model; on line {line}, {reason}");
        let help = if tags {
            "a spans head copies a value from the text or chooses it from a list. In the task's `types`, make the field a \
             \"choice\", or a \"date\" or \"number\" if it is in standard form; for free text, use head = \"generate\" on a decoder"
        } else {
            "raise `max_length`, or choose a base with more positions"
        };
        return Err(bad_input(message, help));
    }
    Ok(set_aside)
}

/// A label is read at the last token, whose pretrained heads look at its neighbours and at little else. With small
/// queries it starts from the mean of the text, and learns where to look from there.
fn spread_attention(weights: &mut Weights, arch: &Architecture, layer: usize) {
    const SHARPNESS: f32 = 0.05;
    if let Some(norm) = weights.get_mut(&Module::QueryNorm.of(layer)) {
        *norm *= SHARPNESS;
        return;
    }
    let queries = arch.heads(layer).width();
    let qkv = Module::Qkv.of(layer);
    for (param, part) in [(qkv, s![..queries, ..]), (qkv.with(ParamKind::Bias), s![.., ..queries])] {
        weights.entry(param).and_modify(|all| all.slice_mut(part).mapv_inplace(|value| value * SHARPNESS));
    }
}

fn check_settings(options: &ModelOptions, head: &Head, base: &Architecture) -> Result<()> {
    let train = &options.train;
    if train.class_weights.is_some() && head.kind().reads() != Reads::Pooled {
        let help = "set head = \"label\", or remove them";
        return Err(bad_setting(&["train", "class_weights"], "only a label head has class weights", help));
    }
    let reading = &options.reading;
    for (key, is_set) in [("clean", reading.clean.is_some()), ("long_texts", reading.long_texts.is_some())] {
        if is_set && head.kind().reads() != Reads::Pooled {
            let message = format!("only a label head has this setting, and this is a {} head", head.kind());
            return Err(bad_setting(&[key], message, "set head = \"label\", or remove it"));
        }
    }
    if train.freeze > base.layers.len() {
        let message = format!("the base has only {} layers", base.layers.len());
        return Err(bad_setting(&["train", "freeze"], message, "freeze fewer"));
    }
    let names = head.schema().names();
    if let Some(ClassWeights::Given(weights)) = &train.class_weights
        && let Some(unknown) = weights.keys().find(|label| !names.contains(&label.as_str()))
    {
        let message = format!("the rows have no label `{unknown}`");
        return Err(bad_setting(&["train", "class_weights"], message, suggest(unknown, names)));
    }
    Ok(())
}

/// Gives a decoder the tokens that its new head needs around a text.
fn frame(base: &mut Base, reads: Reads, has_own_head: bool) -> Result<()> {
    let [bos, eos, pad] = ["bos_token_id", "eos_token_id", "pad_token_id"].map(|key| base.token_id(key));
    let vocab = &mut base.vocab;
    if !has_own_head {
        vocab.stop_composing();
    }
    if has_own_head || !base.architecture.family.decoder {
        let named = vocab.tokens.iter().find(|token| pad.is_some_and(|pad| token.sources == [pad]));
        vocab.padding = vocab.padding.take().or(named.map(|token| token.text.clone()));
        return Ok(());
    }
    vocab.add_turn_markers(bos, eos);
    match reads {
        Reads::NextToken => vocab.make_reversible()?,
        // The label is read from a last token that is the same for every text.
        Reads::Pooled => vocab.after = Some(TURN_END.into()),
        // A decoder's first token is a sink for attention, and says little of itself.
        Reads::EachToken => {
            vocab.before.get_or_insert(TURN_END.into());
        }
    }
    Ok(())
}
