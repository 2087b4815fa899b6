//! The head's decoding in words, for the model card.

use super::Tagger;
use super::repeats::LEAST_EXTRA_SCORE;
use crate::text::transitions;

impl Tagger {
    pub(super) fn describe_decoding(&self) -> Vec<String> {
        let mut steps = self.windows.steps();
        steps.push(
            "A word is a token without the white space around it, joined to any that shares a character with it. With \
             `whole_words` in the manifest, tokens that start inside a word join it too. A word has its first token's logits, in \
             the order of the manifest's `tags`."
                .into(),
        );
        steps.push(
            "Take the tags with the highest sum of logits among which each `I-` or `E-` tag continues a span of its own field \
             (Viterbi). With `inside_opens` in the manifest, an `I-` tag may start one."
                .into(),
        );
        if !self.transitions.is_empty() {
            steps.push(format!(
                "To that sum, each pair of neighbouring tags adds {weight} x min(0, ln((count + {smoothing}) / (expected + \
                 {smoothing}))), with `O` before and after the text. The counts are the manifest's `transitions`, and the \
                 expected one is the product of the two tags' totals over the grand total.",
                weight = transitions::WEIGHT,
                smoothing = transitions::SMOOTHING
            ));
        }
        if !self.nested_tags.is_empty() {
            steps.push("Do the same with the logits that follow, for each list of `nested_tags`.".into());
        }
        steps.push(
            "A span runs from its first word's start to its last word's end, in code points of the text."
                .into(),
        );
        steps.push(
            "Its probability is the product of its words' softmax for their tags, and of the next word's for not continuing \
             it. Its score is sigmoid(`slope` x logit(probability) + `intercept`), from the manifest's `span_scores`."
                .into(),
        );
        if !self.without_currency.is_empty() {
            steps.push(
                "A span of a field in `without_currency` starts after a currency sign that leads its digits."
                    .into(),
            );
        }
        if !self.given_once.is_empty() {
            steps.push(
                "Of equal values of a field in `given_once`, keep the one with the highest score.".into(),
            );
        }
        steps.push(format!(
            "In a text of one window, of a field whose `list` is `never`, keep the span with the highest score and those with \
             at least {LEAST_EXTRA_SCORE}."
        ));
        if !self.choices.is_empty() {
            steps.push(
                "The last logits belong to the manifest's `choices`, one to each of their `values`. Average them over all \
                 words. For each choice, take softmax(logits / `temperature`) and give the first of the highest."
                    .into(),
            );
        }
        steps
    }
}
