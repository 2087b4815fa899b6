//! `abstain.accuracy`, the server's fallback, and what `/metrics` shows of drift.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::large_model::{LargeModel, Reply, right_label};
use crate::project::{Project, jsonl, number, read_json, rows};
use crate::serve::Server;

/// Every fifth row has no cue word, so nothing can tell its label.
fn partly_guesswork(numbers: std::ops::Range<u64>) -> String {
    let mut all = rows(numbers.clone());
    for (row, number) in all.iter_mut().zip(numbers).step_by(5) {
        row["text"] = format!("my parcel {number}").into();
    }
    jsonl(&all)
}

fn project() -> Project {
    let project = Project::on("bert");
    project.write("train.jsonl", partly_guesswork(0..2000));
    project.write("test.jsonl", partly_guesswork(3000..3300));
    project.edit_recipe("layers =", "abstain = { accuracy = 0.95 }\nlayers =");
    project.edit_recipe("epochs = 5", "epochs = 2");
    project
}

fn series(page: &str, name: &str) -> f64 {
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("{name} is not in {page}")).parse().unwrap()
}

#[test]
fn the_threshold_keeps_its_promise_from_rows_that_nothing_else_reads() {
    let project = project();
    let run =
        project.ok("phase all --set tasks.intent.gates={coverage={min=0.7},covered_accuracy={min=0.93}}");
    let mut found = Value::Null;
    for export in ["onnx-int8", "gguf-q8_0"] {
        let bundle = run.bundle(&format!("stage tiny.{export}"));
        let evidence = read_json(bundle.join("evidence.json"));
        found = evidence["abstention"].clone();
        assert_eq!((&found["accuracy"], &found["confidence"]), (&json!(0.95), &json!(0.9)));
        assert!(number(&found["wrong"]) < 0.05 * number(&found["answered"]));
        assert!(number(&evidence["metrics"]["coverage"]) < 0.9);
        assert!(number(&evidence["metrics"]["drop"]).abs() < 0.02);
        assert_eq!(read_json(bundle.join("manifest.json"))["abstain"], found["score"]);

        // The count is that of this very file.
        let kept = read_json(run.folder("prepare intent").join("threshold.json"));
        let kept: Vec<Value> =
            kept.as_array().unwrap().iter().map(|row| json!({"text": row["text"]})).collect();
        let answers = project.feed(&format!("predict tiny.{export}"), jsonl(&kept)).lines();
        assert_eq!(
            json!(answers.iter().filter(|answer| !answer["label"].is_null()).count()),
            found["answered"]
        );
    }

    let prepared = run.folder("prepare intent");
    let texts = |rows: &Value| {
        rows.as_array().unwrap().iter().map(|row| row["text"].to_string()).collect::<BTreeSet<_>>()
    };
    let own = texts(&read_json(prepared.join("threshold.json")));
    assert_eq!(json!(own.len()), found["rows"]);
    assert!(own.is_disjoint(&texts(&read_json(prepared.join("train.json")))));
    assert!(own.is_disjoint(&texts(&read_json(prepared.join("validation.json"))["rows"])));
    assert!(project.ok("phase train --set models.tiny.abstain.accuracy=0.9").with_outcome("ran").is_empty());
}

#[test]
fn a_promise_that_cannot_be_shown_says_what_it_needs() {
    let project = project();
    let with = |abstain: &str| project.run(&format!("phase all --json --set models.tiny.abstain={abstain}"));
    let run = with("{accuracy=0.999}").exits(2).says("needs at least 2302 answered rows");
    assert_eq!(run.with_outcome("ran"), ["prepare intent"]);
    with("{accuracy=0.9,score=0.5}").exits(2).says("clashes");
    with("{accuracy=98}").exits(2).says("out of range");
    project.edit_recipe("epochs = 2", "steps = 1");
    project.write(
        "train.jsonl",
        jsonl(
            &rows(0..2000)
                .into_iter()
                .zip(0..)
                .map(|(row, n)| json!({"text": format!("parcel {n}"), "label": row["label"]}))
                .collect::<Vec<_>>(),
        ),
    );
    with("{accuracy=0.95}").exits(1).says("no threshold shows an accuracy of 0.95");
}

#[test]
fn abstentions_go_to_the_fallback_and_are_marked_counted_and_logged() {
    let mut project = project();
    project.edit_recipe("{ accuracy = 0.95 }", "0.8");
    project.ok("phase all --only tiny.onnx-int8");
    let large = LargeModel::start(&mut project, |text, _| match text {
        "my parcel 6" => Reply::Refusal("500 Down", "down".into()),
        _ => right_label("refund"),
    });
    let server =
        Server::start(&project, &format!("tiny.onnx-int8 --fallback {} --fallback-log new.jsonl", large.url));
    let texts = ["my lamp from Oslo slow 7", "my parcel 5", "my parcel 6"];
    let (status, answers) = server.post("/predict", texts.map(|text| json!({"text": text})).into());
    assert_eq!(status, 200);
    let of = |key: &str| Value::from_iter((0..3).map(|row| answers[row][key].clone()));
    assert_eq!(of("label"), json!(["late", "refund", null]));
    assert_eq!(of("answered_by"), json!(["model", "fallback", "nobody"]));

    let mut chat = json!({"messages": [{"role": "user", "content": "my parcel 8"}]});
    let (_, reply) = server.post("/v1/chat/completions", chat.clone());
    assert_eq!(reply["choices"][0]["message"]["content"], "refund");
    assert_eq!(reply["choices"][0]["answered_by"], "fallback");
    chat["stream"] = true.into();
    assert_eq!(
        server.ask("/v1/chat/completions", Some(chat.to_string()), "").body.matches("\"refund\"").count(),
        1
    );
    assert_eq!(large.count(), 4);

    let page = server.ask("/metrics", None, "").body;
    let answered = ["model", "fallback", "nobody"]
        .map(|by| series(&page, &format!("toolkit_answers_total{{by=\"{by}\"}}")));
    assert_eq!(answered, [1.0, 3.0, 1.0]);
    assert_eq!(series(&page, "toolkit_abstained_share{source=\"served\"}"), 0.8);
    assert_eq!(series(&page, "toolkit_label_share{label=\"late\",source=\"served\"}"), 0.2);
    assert_eq!(series(&page, "toolkit_truncated_share{source=\"served\"}"), 0.0);
    let coverage = number(&project.ok("show tiny.onnx-int8").json()["metrics"]["coverage"]);
    assert!((series(&page, "toolkit_abstained_share{source=\"validation\"}") + coverage - 1.0).abs() < 1e-9);
    let mean = |source: &str| series(&page, &format!("toolkit_score_mean{{source=\"{source}\"}}"));
    assert!(mean("served") < mean("validation"));

    let logged = std::fs::read_to_string(project.path("new.jsonl")).unwrap();
    let first = json!({"text": "my parcel 5", "label": "refund", "model_labelled_by": "the-only-one"});
    assert_eq!((logged.lines().count(), logged.lines().next()), (3, Some(first.to_string().as_str())));
}

#[test]
fn a_generator_abstains_on_the_openai_routes_as_it_does_in_predict() {
    let project = Project::new();
    project.ok(
        "phase all --only tiny.onnx-int8 --set models.tiny.abstain=1 --set tasks.intent.gates.accuracy.min=0",
    );
    let server = Server::start(&project, "tiny.onnx-int8");
    assert_eq!(server.post("/predict", json!({"text": "my parcel"})).1["abstained"], true);
    assert_eq!(server.post("/v1/completions", json!({"prompt": "my parcel"})).1["choices"][0]["text"], "");
}
