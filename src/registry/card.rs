//! The model card: what the bundle does, how well, and how to run it without the toolkit.

use super::Evidence;
use crate::export::Manifest;
use crate::recipe::Format;
use crate::runtime::Runtime;
use crate::task::Schema;

pub const FILE: &str = "README.md";

pub fn render(manifest: &Manifest, evidence: &Evidence) -> String {
    let Manifest { name, origin, spec, decoding, .. } = manifest;
    let (answer, heading) = match spec.schema {
        Schema::Label { .. } => ("one label", "Labels"),
        Schema::Labels { .. } => ("a JSON list of labels", "Labels"),
        Schema::Fields { .. } => ("a JSON object of fields", "Fields"),
    };
    let list = |items: Vec<String>| items.iter().map(|item| format!("- {item}\n")).collect::<String>();
    let scores = evidence
        .metrics
        .formats()
        .map(|one| format!("`{}` prompt: {}; drop {:.4}", one.format, one.metrics, one.drop));
    let prompts = spec.prompts.iter().map(|prompt| format!("`{}`: `{:?}`", prompt.format, prompt.template));
    format!(
        "# {name}\n\n\
         Reads a text of up to {max_length} tokens and writes {answer}. It is layers {layers:?} of `{base}`\n\
         (revision `{revision}`), trained for the task `{task}`. The base's licence applies.\n\n\
         ## Measured\n\n\
         On the {set} set, with {decoding} decoding, in {runtime} on {cpu} with {threads} threads.\n\
         `evidence.json` holds every figure and gate.\n\n{scores}- {calibration}\n\n\
         ## Use\n\n    echo '{{\"{column}\": \"...\"}}' | toolkit predict PATH/TO/THIS/FOLDER\n\n{stock}\n\n\
         The prompts, with `{{text}}` for the text; the answer ends at `<|im_end|>`:\n\n{prompts}\n\
         A stock client decodes without the toolkit's constraint, so check its answers against the list below.\n\n\
         ## {heading}\n\n{names}",
        max_length = spec.max_length,
        layers = origin.layers,
        base = origin.base,
        revision = origin.base_revision,
        task = manifest.task,
        set = evidence.judged_on,
        runtime = evidence.runtime,
        cpu = evidence.host.cpu,
        threads = evidence.host.threads,
        scores = list(scores.collect()),
        calibration = evidence.calibration,
        column = manifest.text_column,
        stock = stock_use(manifest),
        prompts = list(prompts.collect()),
        names = list(spec.schema.names().iter().map(|name| format!("`{name}`")).collect()),
    )
}

fn stock_use(manifest: &Manifest) -> String {
    let file = &manifest.model_file;
    match Runtime::of(manifest.export) {
        Runtime::Llama if manifest.spec.prompts.iter().any(|prompt| prompt.format == Format::Chat) => {
            format!("Or run `llama-server -m {file}`, and send one user message that holds only the text.")
        }
        Runtime::Llama => format!("Or run `llama-server -m {file}`, and send the prompt to `/completion`."),
        Runtime::Onnx => format!(
            "Or load `{file}` in ONNX Runtime, and decode greedily. It takes `input_ids`, `attention_mask`,\n\
             `position_ids` and `past_key_values.N.key` and `.value`, and returns `logits` and `present.N.key` and\n\
             `.value`. Feed an int8 graph one row at a time: in a batch, rows change each other's answers."
        ),
        Runtime::Burn => {
            "Or load this folder with Transformers' `AutoModelForCausalLM`, and decode greedily.".into()
        }
    }
}
