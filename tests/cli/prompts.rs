//! A generator's own prompt templates, and a second model that ranks its answers.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, read_json, rows};
use crate::registry::bundle_of;
use crate::serve::Server;

#[test]
fn a_template_is_trained_carried_and_served() {
    let project = Project::new();
    let refused = project.run("phase all --set models.tiny.formats=['Topic:']");
    refused.exits(2).says("{text} once");
    project
        .run("phase all --set models.tiny.formats=['{text}<|endoftext|>']")
        .exits(2)
        .says("a control token");
    project.edit_recipe("layers =", "formats = [\"Mail: {text}\\nTopic:\"]\nlayers =");
    project.ok("phase all --set tasks.intent.gates.accuracy.min=0.9");
    let bundle = bundle_of(&project, "tiny.gguf-q8_0");
    let prompts = read_json(bundle.join("manifest.json"))["prompts"].take();
    assert_eq!(prompts, json!([{"format": "template1", "template": "Mail: {text}\nTopic:"}]));
    let template = read_json(bundle.join("tokenizer_config.json"))["chat_template"].take();
    assert!(template.as_str().unwrap().contains(r#""Mail: " + messages[-1]['content'] + "\nTopic:""#));

    let server = Server::start(&project, "tiny.gguf-q8_0");
    let message = json!({"role": "user", "content": "my desk from Lima slow 301"});
    let (_, chat) = server.post("/v1/chat/completions", json!({"messages": [message]}));
    assert_eq!(chat["choices"][0]["message"]["content"], "late");
}

/// The ranker likes `refund`, whatever the text.
fn ranker_rows(numbers: std::ops::Range<u64>) -> String {
    let pair = |(place, row): (usize, Value)| {
        let answer = ["refund", "late", "refund", "late broken"][place % 4];
        json!({"text": row["text"], "answer": answer, "label": if answer == "refund" { "liked" } else { "disliked" }})
    };
    jsonl(&rows(numbers).into_iter().enumerate().map(pair).collect::<Vec<_>>())
}

#[test]
fn a_ranker_chooses_among_the_answers_that_are_drawn() {
    let project = Project::new();
    project.write("pairs.jsonl", ranker_rows(0..240));
    let ranker = "[tasks.rank]\nkind = 'classify'\ntrain = '../pairs.jsonl'\ntext = ['text', 'answer']\n\
        [models.judge]\ntask = 'rank'\nbase = '../base'\nhead = 'label'\nlayers = [0, 2]\nexports = ['gguf-q8_0']\n\
        train = { epochs = 5, learning_rate = 4e-3, batch_size = 16, device = 'cpu' }\n[measure]";
    project.edit_recipe("[measure]", ranker);
    project.ok("phase all --only *gguf*");
    let serve = |more: &str| project.run(&format!("serve tiny.gguf-q8_0 --port 0 --ranker {more}")).exits(2);
    serve("tiny.gguf-q8_0").says("no classifier on pairs");
    serve("judge.gguf-q8_0").says("--ranker-label: disliked, liked");

    let server = Server::start(&project, "tiny.gguf-q8_0 --ranker judge.gguf-q8_0 --ranker-label liked");
    let answer = |best_of: u32| {
        let body = json!({"prompt": "my desk from Lima slow 301", "temperature": if best_of > 1 { 50 } else { 0 }, "best_of": best_of, "seed": 1});
        let (status, mut completion) = server.post("/v1/completions", body);
        assert_eq!(status, 200, "{completion}");
        completion["choices"][0]["text"].take()
    };
    assert_eq!(answer(1), "late");
    assert_eq!(answer(32), "refund");
    let body = json!({"prompt": "my desk from Lima slow 301", "temperature": 50, "n": 32, "seed": 1});
    let choices = server.post("/v1/completions", body).1["choices"].take();
    let liked: Vec<bool> =
        choices.as_array().unwrap().iter().map(|choice| choice["text"] == "refund").collect();
    assert!(liked[0] && !liked[31] && liked.is_sorted_by(|a, b| a >= b), "{choices}");
}
