//! The model card: what the bundle does, how well, and how to run it without the toolkit.

use toolkit_runtime::choices::{Export, PromptFormat};
use toolkit_runtime::decode::gbnf;
use toolkit_runtime::engine::runtime::Runtime;
use toolkit_runtime::head::Head;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::schema::Schema;

use super::evidence::Evidence;

pub const FILE: &str = "README.md";

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().map(|item| format!("- {item}\n")).collect()
}

pub fn render(manifest: &Manifest, evidence: &Evidence) -> String {
    let Manifest { name, origin, head, .. } = manifest;
    let (answer, heading) = match head.schema() {
        Schema::Label { .. } => ("one label", "Labels"),
        Schema::Labels { .. } => ("a list of labels", "Labels"),
        Schema::Fields { .. } => ("fields", "Fields"),
    };
    let scores = evidence
        .metrics
        .all()
        .map(|one| format!("{}: {}; drop {:.4}", one.title(&evidence.judged_on), one.metrics, one.drop));
    format!(
        "# {name}\n\n\
         Reads {max_length} tokens of a text at a time, and gives {answer} with a `{kind}` head. It is layers {layers:?}\n\
         of `{base}` (revision `{revision}`), for the task `{task}`. The base's licence applies.\n\n\
         ## Measured\n\n\
         In {runtime} on {cpu} with {threads} threads. `evidence.json` holds every figure and gate.\n\n{scores}- {benchmark}\n\n\
         ## Use\n\n    echo '{row}' | toolkit predict PATH/TO/THIS/FOLDER\n\n{joining}{stock}\n\n{decoding}\n\
         ## {heading}\n\n{names}",
        max_length = head.lengths().max_length,
        kind = head.kind(),
        layers = origin.layers,
        base = origin.base,
        revision = origin.base_revision,
        task = manifest.task,
        runtime = evidence.runtime,
        cpu = evidence.host.cpu,
        threads = evidence.host.threads,
        scores = list(scores),
        benchmark = evidence.benchmark,
        row = example_row(manifest),
        joining = joining(manifest),
        stock = stock_use(manifest),
        decoding = decoding(head),
        names = list(head.schema().names().iter().map(|name| format!("`{name}`"))),
    )
}

/// Within a shell's single quotes.
fn example_row(manifest: &Manifest) -> String {
    let columns = &manifest.columns;
    let names = columns.texts.as_deref().unwrap_or(std::slice::from_ref(&columns.text));
    let cells: Vec<String> =
        names.iter().map(|name| format!("{}: \"...\"", serde_json::json!(name))).collect();
    format!("{{{}}}", cells.join(", ")).replace('\'', "\\u0027")
}

/// How a stock runtime is given several texts.
fn joining(manifest: &Manifest) -> String {
    let columns = &manifest.columns;
    let Some(texts) = &columns.texts else { return String::new() };
    let is_pair = texts.len() == 2 && manifest.head.output().reads == Reads::Pooled;
    let how = match &columns.template {
        Some(template) => format!("join the columns as `{template:?}`"),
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
            if manifest.export == Export::OnnxInt8 {
                text += " Feed it one row at a time: in a batch, rows change each other's int8 scales.";
            }
            text
        }
        Runtime::Native => "Or load this folder in Transformers.".into(),
    }
}

/// How to get from the model's output to the answer.
fn decoding(head: &Head) -> String {
    let temperature = head.temperature().unwrap_or(1.0);
    let abstain = match head.abstain() {
        Some(least) => format!(" Below a score of {least}, no label is given."),
        None => String::new(),
    };
    match head.output().reads {
        Reads::NextToken => format!(
            "Decode greedily up to `<|im_end|>`. The prompts, with `{{text}}` for the text:\n\n{}\n\
             A stock client gets the `free` scores above. To hold it to well-formed answers, pass this as `grammar` to\n\
             llama.cpp's server. Unlike the toolkit's constraint, it cannot tie a value to the text.{abstain}\n\n```gbnf\n{}```\n",
            list(head.prompts().iter().map(|prompt| format!("`{}`: `{:?}`", prompt.format, prompt.template))),
            gbnf::grammar(head.schema()),
        ),
        Reads::EachToken => {
            "The logits are in the order of the manifest's `tags`. A word takes its first token's tag.\n"
                .into()
        }
        Reads::Pooled if matches!(head.schema(), Schema::Labels { .. }) => format!(
            "The logits are in the order below. A score is sigmoid(logit / {temperature}), and a label is given from its\n\
             entry in the manifest's `thresholds` up.\n"
        ),
        Reads::Pooled => format!(
            "The logits are in the order below. The scores are softmax(logits / {temperature}).{abstain}\n"
        ),
    }
}
