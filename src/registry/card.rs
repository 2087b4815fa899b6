//! The model card: what the bundle does, how well, and how to run it without the toolkit.

use super::Evidence;
use crate::export::Manifest;
use crate::recipe::{Export, Format, Head};
use crate::runtime::Runtime;
use crate::task::{Schema, Spec, gbnf};

pub const FILE: &str = "README.md";

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().map(|item| format!("- {item}\n")).collect()
}

pub fn render(manifest: &Manifest, evidence: &Evidence) -> String {
    let Manifest { name, origin, spec, .. } = manifest;
    let (answer, heading) = match spec.schema {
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
         Reads {max_length} tokens of a text at a time, and gives {answer} with a `{head}` head. It is layers {layers:?}\n\
         of `{base}` (revision `{revision}`), for the task `{task}`. The base's licence applies.\n\n\
         ## Measured\n\n\
         In {runtime} on {cpu} with {threads} threads. `evidence.json` holds every figure and gate.\n\n{scores}- {calibration}\n\n\
         ## Use\n\n    echo '{{\"{column}\": \"...\"}}' | toolkit predict PATH/TO/THIS/FOLDER\n\n{stock}\n\n{reading}\n\
         ## {heading}\n\n{names}",
        max_length = spec.max_length,
        head = spec.head,
        layers = origin.layers,
        base = origin.base,
        revision = origin.base_revision,
        task = manifest.task,
        runtime = evidence.runtime,
        cpu = evidence.host.cpu,
        threads = evidence.host.threads,
        scores = list(scores),
        calibration = evidence.calibration,
        column = manifest.columns.text,
        stock = stock_use(manifest),
        reading = reading(spec),
        names = list(spec.schema.names().iter().map(|name| format!("`{name}`"))),
    )
}

fn stock_use(manifest: &Manifest) -> String {
    let (file, spec) = (&manifest.model_file, &manifest.spec);
    match (Runtime::of(manifest.export), &manifest.separate_head) {
        (_, Some(head)) => format!(
            "llama.cpp cannot apply this head itself. Run `llama-server -m {file} --embeddings --pooling none -ub {}`,\n\
             send the text to `/embeddings`, and apply the tensors of `{}`:\n\n    {}",
            spec.context,
            head.file,
            head.steps.join("\n    ")
        ),
        (Runtime::Llama, _) if spec.prompts.iter().any(|prompt| prompt.format == Format::Chat) => {
            format!("Or run `llama-server -m {file}`, and send one user message that holds only the text.")
        }
        (Runtime::Llama, _) => {
            format!("Or run `llama-server -m {file}`, and send the prompt to `/completion`.")
        }
        (Runtime::Onnx, _) => {
            let alone = " Feed it one row at a time: in a batch, rows change each other's int8 scales.";
            let alone = if manifest.export == Export::OnnxInt8 { alone } else { "" };
            format!("Or load `{file}` in ONNX Runtime, Optimum or transformers.js.{alone}")
        }
        (Runtime::Burn, _) => "Or load this folder in Transformers.".into(),
    }
}

/// How to get from the model's output to the answer.
fn reading(spec: &Spec) -> String {
    let temperature = spec.temperature.unwrap_or(1.0);
    let abstain = spec
        .abstain
        .map(|least| format!(" Below a score of {least}, no label is given."))
        .unwrap_or_default();
    match (spec.head, &spec.schema) {
        (Head::Generate, schema) => format!(
            "Decode greedily up to `<|im_end|>`. The prompts, with `{{text}}` for the text:\n\n{}\n\
             A stock client gets the `free` scores above. To hold it to well-formed answers, pass this as `grammar` to\n\
             llama.cpp's server. Unlike the toolkit's constraint, it cannot tie a value to the text.{abstain}\n\n```gbnf\n{}```\n",
            list(spec.prompts.iter().map(|prompt| format!("`{}`: `{:?}`", prompt.format, prompt.template))),
            gbnf::grammar(schema),
        ),
        (Head::Spans, _) => {
            "The logits are in the order of the manifest's `tags`. A word takes its first token's tag.\n"
                .into()
        }
        (_, Schema::Labels { .. }) => format!(
            "The logits are in the order below. A score is sigmoid(logit / {temperature}), and a label is given from its\n\
             entry in the manifest's `thresholds` up.\n"
        ),
        _ => format!(
            "The logits are in the order below. The scores are softmax(logits / {temperature}).{abstain}\n"
        ),
    }
}
