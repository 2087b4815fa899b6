//! The part of the model card that says how to get from a text to the answer that `predict` gives.

use toolkit_runtime::decode::gbnf;
use toolkit_runtime::head::Head;
use toolkit_runtime::manifest::Manifest;
use toolkit_runtime::model::output::Reads;
use toolkit_runtime::schema::Schema;
use toolkit_store::log;

use super::markdown::{code, fence, list};

const CHECK: &str = "`checks` in `evidence.json` has a few made-up rows with their ids, logits and answers. A port should get \
    the same ids and answers; quantized logits differ a little between runtimes and CPUs.";

pub fn render(manifest: &Manifest) -> String {
    let head = &manifest.head;
    let mut steps = head.reading_steps();
    let prepares_text = !steps.is_empty();
    steps.push(
        "Tokenize with `tokenizer.json`. A control token that the text spells out is plain text.".into(),
    );
    let mut differences = vec!["It reads a control token that a text spells out as that token.".to_owned()];
    if prepares_text {
        differences.push("It does not clean a text, and reads only a long one's start.".into());
    }
    let (own_steps, own_differences) = match head.output().reads {
        Reads::Pooled => classifier(head),
        Reads::EachToken => tagger(head),
        Reads::NextToken => generator(head),
    };
    steps.extend(own_steps);
    differences.extend(own_differences);
    steps.extend(head.abstain().map(|least| format!("Below a score of {least}, give no label or value.")));
    steps.extend(manifest.abstain_novelty.map(|most| format!("Above a novelty of {most}, give no label.")));
    if !manifest.columns.types.fields.is_empty() {
        differences.push("It gives a typed value's text, and no standard form.".into());
    }
    differences.push("It measures no novelty, and never abstains.".into());
    let grammar = if head.generates() { grammar(head.schema()) } else { String::new() };
    format!(
        "## From text to answer\n\n{}\n{CHECK}\n\nWhere a stock client differs:\n\n{}{grammar}",
        list(steps),
        list(differences)
    )
}

fn classifier(head: &Head) -> (Vec<String>, Vec<String>) {
    let temperature = head.temperature().unwrap_or(1.0);
    let logits = if temperature == 1.0 { "logits".into() } else { format!("logits / {temperature}") };
    let mut steps =
        vec![format!("Read at most {} tokens, with those around the text.", head.lengths().context)];
    let mut differences = vec!["Transformers cuts a long text only with `truncation=True`.".to_owned()];
    if matches!(head.schema(), Schema::Labels { .. }) {
        steps.push(format!(
            "The scores are sigmoid({logits}), in the order below. Give each label whose score reaches its entry in the \
             manifest's `thresholds`."
        ));
        differences.push("It knows no thresholds.".into());
    } else {
        steps.push(format!(
            "The scores are softmax({logits}), in the order below. Give the first of the highest."
        ));
    }
    if temperature != 1.0 {
        differences.push(format!("It does not divide by {temperature}, so its scores are not calibrated."));
    }
    (steps, differences)
}

fn tagger(head: &Head) -> (Vec<String>, Vec<String>) {
    let mut differences = vec![
        "It takes each token's best tag by itself, so it may cut a span, even inside a word.".to_owned(),
        "It reads only the first window of a long text.".into(),
    ];
    if !head.is_stock() {
        differences.push(
            "Its token-classification pipeline takes all logits for tags, so use the raw logits instead."
                .into(),
        );
    }
    (head.decoding_steps(), differences)
}

fn generator(head: &Head) -> (Vec<String>, Vec<String>) {
    let prompts = head.prompts().iter();
    let prompts: Vec<String> = prompts
        .map(|prompt| format!("{}: {}", prompt.format, code(&format!("{:?}", prompt.template))))
        .collect();
    let steps = [
        format!("Put the text in a prompt for `{{text}}`; `predict` takes the first. {}.", prompts.join("; ")),
        format!("Decode greedily up to `<|im_end|>`, for at most {} tokens.", head.lengths().max_answer),
        "Unless the manifest's `decoding` is `free`, choose only among the tokens that keep to the grammar below, and to \
         the `values` that the manifest allows a field."
            .into(),
    ];
    let differences =
        ["It decodes freely, and gets the `free` scores above. llama.cpp's server takes this as `grammar`, \
        which cannot tie a value to the text."
            .into()];
    (steps.into(), differences.into())
}

fn grammar(schema: &Schema) -> String {
    let grammar = gbnf::grammar(schema);
    let fence = fence(&grammar, 3);
    format!("\n{fence}gbnf\n{}{fence}\n", log::inert(&grammar))
}
