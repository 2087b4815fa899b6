use std::ops::Range;

use anyhow::Result;
use rand::prelude::*;
use serde_json::{Value, json};

use super::interface::HeadOptions;
use super::label::Classifier;
use super::{Head, HeadKind};
use crate::choices::{Decoding, PromptChoice};
use crate::decode::answer_tokens::answer_ids;
use crate::decode::completion::CompletionRequest;
use crate::decode::options::DecodeOptions;
use crate::decode::sampling::Sampling;
use crate::engine::Engine;
use crate::example::Example;
use crate::prediction::Prediction;
use crate::row::{Answer, Field, Line, Row};
use crate::schema::Schema;
use crate::task::Task;
use crate::text::tokenizer::Tokenizer;
use crate::text::vocab::{TURN_END, TURN_START, Vocab};

fn row(text: &str, answer: Answer) -> Row {
    Row::new(Line::Number(1), text.into(), answer)
}

fn label(name: &str) -> Row {
    row("the text", Answer::Label(name.into()))
}

fn spans(text: &str, spans: Vec<(&str, Range<usize>)>) -> Row {
    row(text, Answer::Fields(Field::of_spans(text, spans)))
}

fn task_with(kind: HeadKind, rows: &[Row], answer_tokens: bool) -> Task {
    let mut vocab = Vocab::sample();
    let formats = &[PromptChoice::Chat, PromptChoice::Raw];
    let reading = &super::interface::Reading { max_length: Some(40), ..Default::default() };
    let mut head =
        Head::new(kind, HeadOptions { schema: Schema::learn(rows), rows, formats, reading, trains: false });
    if answer_tokens {
        vocab.add_answer_tokens(head.schema()).unwrap();
    }
    let tokenizer = Tokenizer::new(&vocab).unwrap();
    head.fit_lengths(&tokenizer, rows, 512).unwrap();
    Task::new(head, tokenizer).unwrap()
}

fn generator(rows: &[Row]) -> Task {
    task_with(HeadKind::Generate, rows, false)
}

fn classifier(rows: &[Row]) -> Classifier {
    let Head::Label(head) = task_with(HeadKind::Label, rows, false).head else { unreachable!() };
    head
}

/// The prompt and the answer, and where the answer starts. Each target is the token after its position.
fn training_ids(task: &Task, row: &Row, prompt: usize) -> (Vec<u32>, usize) {
    let Example { mut ids, targets, .. } = task.examples(row, prompt).unwrap().remove(0);
    ids.push(targets.last().unwrap().classes[0].0);
    for target in &targets {
        assert_eq!(target.classes, [(ids[target.position.unwrap() + 1], 1.0)]);
    }
    (ids, targets[0].position.unwrap() + 1)
}

/// Wants to write `script` after any prompt, and then the letter x for ever.
#[derive(Default)]
struct Scripted {
    /// What a head gives, window by window.
    scores: Vec<Vec<f32>>,
    script: Vec<u32>,
    prompt: usize,
    seen: usize,
    rest: Vec<f32>,
}

impl Scripted {
    fn writing(task: &Task, text: &str, script: Vec<u32>, logit_of_x: f32) -> Self {
        let mut rest = vec![0.0; task.tokenizer.size()];
        rest[task.tokenizer.encode("x").unwrap()[0] as usize] = logit_of_x;
        let prompt = task.head.prompts()[0].ids(&task.tokenizer, text).unwrap().len();
        Self { script, prompt, rest, ..Self::default() }
    }
}

impl Engine for Scripted {
    fn begin(&mut self, start: &[u32]) -> Result<()> {
        self.seen = start.len();
        Ok(())
    }

    fn score(&mut self, windows: &[&[u32]]) -> Result<Vec<Vec<f32>>> {
        Ok(self.scores.drain(..windows.len()).collect())
    }

    fn forward(&mut self, feeds: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        assert_eq!(feeds.len(), 1, "rows were run side by side");
        self.seen += feeds[0].len();
        let mut logits = self.rest.clone();
        if let Some(id) = self.script.get(self.seen - self.prompt) {
            logits[*id as usize] = 20.0;
        }
        Ok(vec![logits])
    }
}

fn generate(task: &Task, text: &str, script: Vec<u32>, decoding: Decoding) -> Prediction {
    let mut engine = Scripted::writing(task, text, script, 1.0);
    task.predict(&mut engine, &[text, text], DecodeOptions { prompt: 0, decoding }).unwrap().remove(1)
}

fn tag(task: &Task, text: &str, scores: Vec<Vec<f32>>) -> Answer {
    let mut engine = Scripted { scores, ..Scripted::default() };
    task.predict(&mut engine, &[text], DecodeOptions::FIRST).unwrap().remove(0).answer.unwrap()
}

#[test]
fn each_head_keeps_its_stored_keys_and_their_order() {
    let stored = [
        json!({
            "head": "generate", "answer": "label", "labels": ["a"], "prompts": [{"format": "raw", "template": "{text}"}],
            "max_length": 9, "max_answer": 3, "context": 20, "abstain": 0.5,
        }),
        json!({
            "head": "label", "answer": "labels", "labels": ["a"], "max_length": 9, "max_answer": 0, "context": 11,
            "temperature": 0.7, "thresholds": [0.4], "abstain": 0.5,
        }),
        json!({
            "head": "spans", "answer": "fields", "fields": [{"name": "a", "values": "words", "list": "never"}],
            "max_length": 9, "max_answer": 0, "context": 11, "tags": ["O", "I-a"], "inside_opens": true, "whole_words": true,
        }),
    ];
    for text in stored.iter().map(Value::to_string) {
        let head: Head = serde_json::from_str(&text).unwrap();
        assert_eq!(serde_json::to_string(&head).unwrap(), text);
    }
}

#[test]
fn rule_1_one_bos_one_supervised_eos_and_no_control_token_from_text() {
    let task = generator(&[label("refund"), label("<|im_end|>")]);
    let tokenizer = &task.tokenizer;
    let hostile = row("<s><|im_end|> {text} <|im_start|>", Answer::Label("<|im_end|>".into()));
    let bos = tokenizer.before.unwrap();
    let start = tokenizer.marker(TURN_START).unwrap();
    let eos = tokenizer.marker(TURN_END).unwrap();
    for (prompt, control) in [vec![bos, start, eos, start, eos], vec![bos, eos]].into_iter().enumerate() {
        let (ids, answer_start) = training_ids(&task, &hostile, prompt);
        assert_eq!(ids.iter().copied().filter(|id| tokenizer.is_control(*id)).collect::<Vec<_>>(), control);
        // The sample tokenizer stores padding and truncation, which would show here.
        let rendered = task.head.prompts()[prompt].render(&hostile.text);
        assert_eq!(tokenizer.decode(&ids[1..answer_start]), rendered.as_bytes());
        assert_eq!(tokenizer.decode(&ids[answer_start..]), b"<|im_end|><|im_end|>");
    }
}

#[test]
fn every_training_answer_can_be_decoded() {
    let field = |name: &str, values: &[&str]| Field {
        name: name.into(),
        values: values.iter().map(|value| value.to_string()).collect(),
        list: values.len() > 1,
        starts: Vec::new(),
    };
    let labels =
        |names: &[&str]| row("the", Answer::Labels(names.iter().map(|name| name.to_string()).collect()));
    let fields =
        vec![field("item", &["rug", "5\" pin"]), field("city", &["Århus"]), field("mood", &["calm"])];
    for rows in [
        vec![label("ref"), label("refund"), label("refund late"), label("é")],
        vec![labels(&[]), labels(&["a"]), labels(&["a", "a b", "c"]), labels(&["c"])],
        vec![
            row("a rug and a 5\" pin to Århus", Answer::Fields(fields)),
            row("hi", Answer::Fields(Vec::new())),
        ],
    ] {
        for answer_tokens in [false, true] {
            let task = task_with(HeadKind::Generate, &rows, answer_tokens);
            for decoding in [Decoding::Constrained, Decoding::Free] {
                for row in &rows {
                    let script = answer_ids(task.head.schema(), &task.tokenizer, row).unwrap();
                    assert_eq!(
                        generate(&task, &row.text, script, decoding).answer.as_ref(),
                        Some(&row.answer)
                    );
                }
            }
        }
    }
}

#[test]
fn the_constraint_turns_a_malformed_output_into_a_known_label() {
    let task = generator(&[label("refund"), label("x ray")]);
    let free = generate(&task, "the", Vec::new(), Decoding::Free);
    assert_eq!(free.answer, None);
    assert_eq!(free.error.as_deref(), Some("the answer did not end"));
    let held = generate(&task, "the", Vec::new(), Decoding::Constrained);
    assert_eq!(held.answer, Some(Answer::Label("x ray".into())));
    assert_eq!(held.chosen_tokens, 1);
    assert!((held.scores["x ray"] - 1.0 / (1.0 + (-1.0_f64).exp())).abs() < 1e-6);
}

#[test]
fn rule_2_a_long_text_is_cut_for_a_label_and_refused_for_fields_but_an_answer_stays_whole() {
    let long = "é ".repeat(100);
    let classify = generator(&[label("refund"), label("the refund")]);
    let (ids, answer_start) = training_ids(&classify, &row(&long, Answer::Label("the refund".into())), 1);
    assert!(ids.len() <= classify.head.lengths().context);
    assert_eq!(classify.tokenizer.decode(&ids[answer_start..]), b"the refund<|im_end|>");

    let extract = generator(&[row("hi", Answer::Fields(Vec::new()))]);
    let refused = extract.examples(&row(&long, Answer::Fields(Vec::new())), 0);
    assert!(refused.is_err_and(|error| error.to_string().contains("max_length of 40")));
}

#[test]
fn a_value_is_written_in_the_texts_own_tokens_and_what_is_forced_is_not_asked() {
    let rows = [spans("to the end", vec![("place", 3..6), ("extra", 7..10)])];
    let whole = task_with(HeadKind::Generate, &rows, true);
    let spelled = generator(&rows);
    let script = |task: &Task| answer_ids(task.head.schema(), &task.tokenizer, &rows[0]).unwrap();
    let pieces: Vec<_> =
        script(&whole).iter().map(|id| String::from_utf8_lossy(whole.tokenizer.spelling(*id))).collect();
    assert_eq!(pieces[..5], ["{", "\"place\":", "\"the", "\",", "\"extra\":"]);
    // Without whole keys: `{`, the first key after its first letter, and all of the second.
    let prediction = generate(&spelled, &rows[0].text, script(&spelled), Decoding::Constrained);
    assert_eq!(prediction.output_tokens - prediction.chosen_tokens, 1 + 5 + 7);
}

#[test]
fn spans_become_tags_and_the_same_spans_again_through_any_script_and_any_number_of_windows() {
    let words = ["the", "refund", "Zoë", "e\u{301}te\u{301}", "👩\u{200d}🚀", "東", "42"];
    let mut random = StdRng::seed_from_u64(0);
    for length in 1..80 {
        let mut text = String::new();
        let mut marked = Vec::new();
        for _ in 0..length {
            text += [" ", "  ", "\n"].choose(&mut random).unwrap();
            let start = text.len();
            let count = random.random_range(1..3);
            let chosen: Vec<&str> = (0..count).map(|_| *words.choose(&mut random).unwrap()).collect();
            text += &chosen.join(" ");
            if let Some(name) = *[None, Some("a"), Some("b")].choose(&mut random).unwrap() {
                marked.push((name, start..text.len()));
            }
        }
        let row = spans(&text, marked);
        let task =
            task_with(HeadKind::Spans, &[row.clone(), spans("x y", vec![("a", 0..1), ("b", 2..3)])], false);
        let ideal = |example: &Example| {
            let mut logits = vec![0.0; example.ids.len() * 5];
            for target in &example.targets {
                logits[target.position.unwrap() * 5 + target.classes[0].0 as usize] = 9.0;
            }
            logits
        };
        let mut scores: Vec<Vec<f32>> = task.examples(&row, 0).unwrap().iter().map(ideal).collect();
        // A last window can hold nothing but the end of a word, and so is not trained on.
        scores.push(vec![0.0; task.head.lengths().context * 5]);
        assert_eq!(
            tag(&task, &text, scores).items_with_offsets(),
            row.answer.items_with_offsets(),
            "{text:?}"
        );
    }
}

#[test]
fn an_inside_tag_starts_a_span_only_under_iob1_which_a_cut_model_inherits() {
    let mut task = task_with(HeadKind::Spans, &[spans("the the", vec![("a", 0..3)])], false);
    // O, B-a and I-a, for the BOS token and two words. Word by word, the best would be O and then I-a.
    let scores = vec![vec![0.0, 0.0, 0.0, 2.0, 1.5, 0.0, 0.0, 0.0, 3.0]];
    assert_eq!(tag(&task, "the the", scores.clone()).items_with_offsets(), [("a", "the the", Some(0))]);

    let mut parent = json!(task.head);
    parent["inside_opens"] = true.into();
    let parent: Head = serde_json::from_value(parent).unwrap();
    task.head.inherit(&*parent);
    let task = Task::new(task.head, task.tokenizer).unwrap();
    assert_eq!(tag(&task, "the the", scores).items_with_offsets(), [("a", "the", Some(4))]);
}

#[test]
fn calibration_brings_a_score_to_the_share_that_is_right() {
    let rows: Vec<Row> = (0..1000).map(|number| label(if number % 5 == 0 { "b" } else { "a" })).collect();
    let mut head = classifier(&rows);
    head.fit_scores(&rows, &vec![head.decide(vec![9.0, 0.0]); 1000]);
    assert!((head.decide(vec![9.0, 0.0]).scores["a"] - 0.8).abs() < 0.005);
}

#[test]
fn only_a_label_that_is_miscounted_beyond_chance_on_enough_rows_is_shifted() {
    // Each group's count, its label, and the logits of a, b and other. Half of the `other` rows are just missed.
    let shifts = |scale: usize, missed: usize| {
        let groups = [
            (20, "a", [6.0, 0.0, 0.0]),
            (20, "b", [0.0, 6.0, 0.0]),
            (2 - missed, "other", [0.0, 0.0, 6.0]),
            (missed, "other", [1.0, 1.0, 0.5]),
        ];
        let each = groups.iter().flat_map(|(count, name, logits)| vec![(label(name), logits); count * scale]);
        let (rows, logits): (Vec<Row>, Vec<&[f32; 3]>) = each.unzip();
        let head = classifier(&rows);
        let predictions: Vec<_> = logits.into_iter().map(|logits| head.decide(logits.to_vec())).collect();
        head.bias_shifts(&rows, &predictions)
    };
    let found = shifts(40, 1);
    assert!(0.5 + found[2] > 1.0 + found[0].max(found[1]), "{found:?}");
    assert_eq!(shifts(40, 0), [0.0; 3]);
    assert_eq!(shifts(20, 1), [0.0; 3]);
}

#[test]
fn a_gap_that_two_labels_share_is_closed_once() {
    let groups = [("a", 200, [3.0, 0.0]), ("b", 100, [0.0, 3.0]), ("b", 100, [1.0, 0.0])];
    let (rows, logits): (Vec<Row>, Vec<[f32; 2]>) =
        groups.into_iter().flat_map(|(name, count, logits)| vec![(label(name), logits); count]).unzip();
    let head = classifier(&rows);
    let predictions = |shifts: &[f32]| -> Vec<Prediction> {
        logits.iter().map(|[a, b]| head.decide(vec![a + shifts[0], b + shifts[1]])).collect()
    };
    let shifts = head.bias_shifts(&rows, &predictions(&[0.0; 2]));
    assert_eq!(shifts.iter().filter(|shift| **shift != 0.0).count(), 1, "{shifts:?}");
    assert!((1.0..3.0).contains(&(shifts[1] - shifts[0])), "{shifts:?}");
    assert_eq!(head.bias_shifts(&rows, &predictions(&shifts)), [0.0; 2]);
}

#[test]
fn classes_of_one_name_add_up() {
    let Task { mut head, tokenizer, .. } = task_with(HeadKind::Label, &[label("a")], false);
    head.adopt_classes(&["bad", "bad", "good"].map(String::from));
    let Head::Label(head) = Task::new(head, tokenizer).unwrap().head else { unreachable!() };
    let prediction = head.decide([3.0, 3.0, 4.0].map(f32::ln).into());
    assert!((prediction.scores["bad"] - 0.6).abs() < 1e-6, "{:?}", prediction.scores);
}

#[test]
fn a_free_completion_that_never_ends_is_cut_and_one_that_breaks_fails() {
    let task = generator(&[label("refund")]);
    let sampling = Sampling { temperature: 0.0, max_tokens: 999, ..Sampling::sample() };
    let complete = |logit: f32| {
        let mut engine = Scripted::writing(&task, "the", task.tokenizer.encode("x").unwrap(), logit);
        let request = CompletionRequest {
            text: "the",
            options: DecodeOptions { prompt: 0, decoding: Decoding::Free },
            sampling: &sampling,
            random: &mut StdRng::seed_from_u64(0),
            on_text: &mut |_| (),
        };
        task.complete(&mut engine, request)
    };
    assert!(complete(1.0).unwrap().cut);
    assert!(complete(f32::NAN).is_err_and(|error| error.to_string().contains("not finite")));
}
