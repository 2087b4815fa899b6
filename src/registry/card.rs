//! The model card: what the bundle does, how well, and how to run it without the toolkit.

use toolkit_runtime::choices::{Export, PromptFormat};
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::schema::{FieldRule, Schema};
use toolkit_runtime::typed::FieldType;
use toolkit_store::log;

use super::decoding_rule;
use super::evidence::Evidence;
use super::markdown::{code, list};

pub const FILE: &str = "README.md";

pub fn render(manifest: &Manifest, evidence: &Evidence) -> String {
    let Manifest { name, origin, head, .. } = manifest;
    let (answer, heading) = match head.schema() {
        Schema::Label { .. } => ("one label", "Labels"),
        Schema::Labels { .. } => ("a list of labels", "Labels"),
        Schema::Fields { .. } => ("fields", "Fields"),
        Schema::Record { .. } => ("a label and fields", "Labels and fields"),
    };
    let scores = evidence
        .metrics
        .all()
        .map(|one| format!("{}: {}; drop {:.4}", one.title(&evidence.judged_on), one.metrics, one.drop));
    let mut notes: Vec<String> = evidence.provenance(code);
    notes.extend(evidence.abstention.iter().map(|abstention| format!("abstaining: {abstention}")));
    format!(
        "# {name}\n\n\
         Reads {max_length} tokens of a text at a time, and gives {answer} with a `{kind}` head. It is {cut}\n\
         of {base} (revision `{revision}`), for the task `{task}`. The base's licence applies.\n\n\
         ## Measured\n\n\
         In {runtime} on {cpu} with {threads} threads. `evidence.json` holds every figure and gate.\n\n{scores}{notes}- {benchmark}\n\n\
         ## Use\n\n    echo '{row}' | toolkit predict PATH/TO/THIS/FOLDER\n\n{bindings}{joining}{stock}\n\n{caveats}{decoding}\n\
         ## {heading}\n\n{names}",
        max_length = head.lengths().max_length,
        kind = head.kind(),
        cut = match origin.width {
            Some(width) => format!("a BERT of width {width}, distilled from layers {:?}", origin.layers),
            None => format!("layers {:?}", origin.layers),
        },
        base = code(&origin.base),
        revision = origin.base_revision,
        task = manifest.task,
        runtime = evidence.runtime,
        cpu = evidence.host.cpu,
        threads = evidence.host.threads,
        scores = list(scores),
        notes = list(notes),
        benchmark = evidence.benchmark,
        row = example_row(manifest),
        joining = joining(manifest),
        bindings = bindings(manifest),
        stock = stock_use(manifest),
        caveats = caveats(manifest, evidence),
        decoding = decoding_rule::render(manifest),
        names = list(names(manifest)),
    )
}

/// The labels, and then the fields with what they hold.
fn names(manifest: &Manifest) -> Vec<String> {
    let schema = manifest.head.schema();
    let types = &manifest.columns.types;
    let field = |rule: &FieldRule| match types.fields.get(&rule.name) {
        _ if rule.is_chosen() => {
            let choices: Vec<String> = rule.choices.iter().map(|choice| code(choice)).collect();
            format!("{}: chosen from {}", code(&rule.name), choices.join(", "))
        }
        Some(own @ FieldType::Named(named)) if own.needs_locale() => {
            format!("{}: {named}, read as {} writes it", code(&rule.name), code(&types.locale.name))
        }
        _ if !schema.labels().is_empty() => format!("{}: copied from the text", code(&rule.name)),
        _ => code(&rule.name),
    };
    schema.labels().iter().map(|label| code(label)).chain(schema.rules().iter().map(field)).collect()
}

/// Within a shell's single quotes.
fn example_row(manifest: &Manifest) -> String {
    let columns = &manifest.columns;
    let names = columns.texts.as_deref().unwrap_or(std::slice::from_ref(&columns.text));
    let cells: Vec<String> =
        names.iter().map(|name| format!("{}: \"...\"", serde_json::json!(name))).collect();
    log::inert(&format!("{{{}}}", cells.join(", "))).replace('\'', "\\u0027")
}

fn bindings(manifest: &Manifest) -> &'static str {
    if manifest.export.is_onnx() {
        "In Python, with `onnxruntime` installed, `toolkit.load(FOLDER).predict(text)` gives the same.\n\n"
    } else if Runtime::Native.runs(manifest.export) {
        "`toolkit.load(FOLDER).predict(text)` in Python, and `(await load(FOLDER)).predict(text)` in JavaScript, run it in\n\
         the native engine.\n\n"
    } else {
        ""
    }
}

/// How a stock runtime is given several texts.
fn joining(manifest: &Manifest) -> String {
    let columns = &manifest.columns;
    let Some(texts) = &columns.texts else { return String::new() };
    let is_pair = texts.len() == 2 && manifest.head.output().reads == Reads::Pooled;
    let how = match &columns.template {
        Some(template) => format!("join the columns as {}", code(&format!("{template:?}"))),
        None if is_pair => "give the two columns to the tokenizer as a pair if `config.json` has `reads_pairs`, and \
            otherwise join them with a line break. In a BERT's GGUF file, the second text's tokens and the last one \
            have their ids plus `vocab_size`"
            .into(),
        None => "join the columns with line breaks".into(),
    };
    format!("For a stock runtime, {how}.\n\n")
}

fn stock_use(manifest: &Manifest) -> String {
    let file = &manifest.model_file;
    if manifest.needs_native {
        return format!(
            "llama.cpp does not know this family, so `{file}` runs only in the toolkit and its packages. An ONNX export \
             runs in a stock runtime."
        );
    }
    if let Some(separate) = &manifest.separate_head {
        return format!(
            "llama.cpp cannot apply this head itself. Run `llama-server -m {file} --embeddings --pooling none -ub {}`,\n\
             send the text to `/embeddings`, and apply the tensors of `{}`:\n\n    {}",
            manifest.head.lengths().context,
            separate.file,
            separate.steps.join("\n    ")
        );
    }
    let takes_chat = manifest.head.prompts().iter().any(|prompt| prompt.format == PromptFormat::Chat);
    match Runtime::of(manifest.export) {
        Runtime::Llama if takes_chat => {
            format!("Or run `llama-server -m {file}`, and send one user message that holds only the text.")
        }
        Runtime::Llama => format!("Or run `llama-server -m {file}`, and send the prompt to `/completion`."),
        Runtime::Onnx => {
            let mut text = format!("Or load `{file}` in ONNX Runtime, Optimum or transformers.js.");
            if manifest.export != Export::OnnxF32 {
                text += " Feed it one row at a time: in a batch, rows change each other's int8 scales.";
            }
            text
        }
        Runtime::Native => "Or load this folder in Transformers.".into(),
    }
}

/// Where a stock runtime could give other answers than were measured.
fn caveats(manifest: &Manifest, evidence: &Evidence) -> String {
    let mut notes = Vec::new();
    let generates = manifest.head.generates();
    if Runtime::of(manifest.export) != Runtime::Llama {
        notes.push(format!("In a batch, pad on the {}.", if generates { "left" } else { "right" }));
    } else if !generates && !manifest.needs_native {
        notes.push(
            "A llama.cpp that ignores the `tokenizer.ggml.normalizer` keys, as b9222 does, lowercases all WordPiece text \
             and mishandles decomposed accents. Sending the ids that `tokenizer.json` gives is always safe."
                .into(),
        );
    }
    let mismatches = evidence.metrics.first.token_mismatches;
    if mismatches > 0 {
        notes.push(format!(
            "llama.cpp's own tokenizer gave other ids for {mismatches} of the judged rows. The scores above hold for the \
             ids that `tokenizer.json` gives, so send those."
        ));
    }
    if !evidence.fallbacks.is_empty() {
        let listed: Vec<String> =
            evidence.fallbacks.iter().map(|(name, kind)| format!("`{name}` ({kind})")).collect();
        notes.push(format!(
            "Blocks do not divide the width of {}, so they have wider types.",
            listed.join(", ")
        ));
    }
    if notes.is_empty() { String::new() } else { list(notes) + "\n" }
}
