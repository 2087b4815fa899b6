//! `annotate`, against a stand-in that fails as real servers do.

use std::fs;
use std::path::Path;
use std::sync::Barrier;
use std::time::Duration;

use serde_json::{Value, json};

use crate::large_model::{KEY, LargeModel, Reply, right_label};
use crate::project::{Project, Run, number, read_json, rows};

const LABELS: &str = "labels = { refund = 'Wants money back', late = '', 'late broken' = 'Came damaged' }\n";

fn project() -> Project {
    let project = Project::on("bert");
    project.edit_recipe("train = \"../train.jsonl\"\n", &format!("train = '../labelled.jsonl'\n{LABELS}"));
    project
}

fn annotate(project: &Project, server: &LargeModel, more: &str) -> Run {
    project.run(format!("annotate raw.csv --endpoint {} --model big {more}", server.url).trim())
}

fn write_texts<'a>(project: &Project, texts: impl IntoIterator<Item = &'a str>) {
    let lines: String = texts.into_iter().enumerate().map(|(id, text)| format!("t{id};{text}\n")).collect();
    project.write("raw.csv", format!("id;Message\n{lines}"));
}

fn holds_key(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.into_iter().any(|entry| holds_key(&entry.unwrap().path())),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(KEY),
    }
}

#[test]
fn labelled_rows_train_a_model_that_says_who_labelled_them_and_a_rerun_pays_for_nothing() {
    let mut project = project();
    let server = LargeModel::start(&mut project, |text, _| right_label(text));
    let gold = rows(0..240);
    write_texts(&project, gold.iter().chain(&gold[..1]).map(|row| row["text"].as_str().unwrap()));

    let planned = annotate(&project, &server, "--dry-run --json").exits(0).json();
    assert_eq!((&planned["rows"], &planned["requests"], server.count()), (&json!(241), &json!(240), 0));
    assert!(number(&planned["prompt_tokens"]) > 240.0 * 50.0);
    let first =
        annotate(&project, &server, "").exits(0).says("240 new requests of 2400 prompt and 480 completion");
    for (id, (row, gold)) in first.lines().iter().zip(&gold).enumerate() {
        let id = format!("t{id}");
        assert_eq!(
            *row,
            json!({"id": id, "text": gold["text"], "label": gold["label"], "model_labelled_by": "big"})
        );
    }
    {
        let request = &server.requests.lock().unwrap()[0];
        assert_eq!(request.authorization, format!("Bearer {KEY}"));
        assert!(
            request.body["messages"][0]["content"]
                .as_str()
                .unwrap()
                .contains("- \"refund\": Wants money back")
        );
        let schema = &request.body["response_format"]["json_schema"]["schema"];
        assert_eq!(schema["properties"]["label"]["enum"], json!(["late", "late broken", "refund"]));
    }

    project.write("labelled.jsonl", &first.stdout);
    assert_eq!(annotate(&project, &server, "").exits(0).stdout, first.stdout);
    assert_eq!(annotate(&project, &server, "--dry-run --json").json()["requests"], 0);
    assert_eq!(server.count(), 240);

    let bundle = project.ok("phase all --only tiny.onnx-int8").bundle("stage tiny.onnx-int8");
    assert_eq!(read_json(bundle.join("evidence.json"))["model_labelled"], json!({"train": {"big": 241}}));
    let card = fs::read_to_string(bundle.join("README.md")).unwrap();
    assert!(card.contains("241 train rows are model-labelled, by `big`"), "{card}");
    assert!(!holds_key(&project.path("")));
}

#[test]
fn faults_are_retried_as_the_headers_say_and_a_row_that_gets_no_answer_keeps_its_place() {
    let mut project = project();
    let server = LargeModel::start(&mut project, |text, before| match (text, before) {
        ("limited", 0) => Reply::Refusal("429 Too Many\r\nretry-after-ms: 1500", String::new()),
        ("broken", 0) => Reply::HangUp,
        ("broken", 1) => Reply::Refusal("503 Busy", String::new()),
        ("chatty", 0) => Reply::Content("Sure! It is about a refund.".into()),
        ("stubborn", _) => Reply::Content(r#"{"label": "other"}"#.into()),
        ("long", _) => Reply::Refusal("400 Bad", format!("too long for {KEY}")),
        _ => right_label("refund"),
    });
    write_texts(&project, ["limited", "broken", "stubborn", "chatty", "", "long"]);
    let run =
        annotate(&project, &server, "").exits(3).says("1 rows have no text").says("2 rows have an `error`");
    let labels: Vec<Value> = run.lines().iter().map(|row| row["label"].clone()).collect();
    assert_eq!(Value::from(labels), json!(["refund", "refund", null, "refund", null]));
    assert!(run.lines()[2]["error"].as_str().unwrap().contains("\"other\" is not in the list"));
    assert!(!(run.stdout.clone() + &run.stderr).contains(KEY));
    {
        let requests = server.requests.lock().unwrap();
        let of = |text: &str| requests.iter().filter(|request| request.text() == text).collect::<Vec<_>>();
        assert!(of("limited")[1].at - of("limited")[0].at >= Duration::from_millis(1500));
        assert_eq!([of("stubborn").len(), of("long").len()], [3, 1]);
    }
    project.write("labelled.jsonl", &run.stdout);
    assert_eq!(project.run("inspect labelled.jsonl --rows").exits(0).lines().len(), 3);
}

#[test]
fn a_fault_of_every_request_stops_the_run_early_and_names_the_remedy() {
    let texts: Vec<String> = (0..200).map(|number| format!("text {number}")).collect();
    for (status, remedy) in [("401 No", "OPENAI_API_KEY"), ("404 No", "ends in /v1"), ("400 No", "--param")] {
        let mut project = project();
        let server =
            LargeModel::start(&mut project, move |_, _| Reply::Refusal(status, format!("not with {KEY}")));
        write_texts(&project, texts.iter().map(String::as_str));
        let run = annotate(&project, &server, "--concurrency 1").exits(2).says(remedy);
        assert!(server.count() < 100);
        assert!(!run.stderr.contains(KEY));
    }
    let project = project();
    write_texts(&project, ["late"]);
    let run = project.run("annotate raw.csv --endpoint http://me:hunter2@127.0.0.1/v1 --model big").exits(2);
    assert!(!run.stderr.contains("hunter2"));
}

#[test]
fn requests_run_side_by_side_with_the_keys_that_the_user_sets() {
    let mut project = project();
    let all_four = Barrier::new(4);
    let server = LargeModel::start(&mut project, move |_, _| {
        all_four.wait();
        Reply::Content(r#"{"labels": ["refund", "late"]}"#.into())
    });
    write_texts(&project, ["a b", "c d", "e f", "g h"]);
    let run =
        annotate(&project, &server, "--concurrency 4 --several --param temperature=null --param seed=7")
            .exits(0);
    assert_eq!(run.lines()[3]["labels"], json!(["late", "refund"]));
    let body = &server.requests.lock().unwrap()[0].body;
    assert_eq!((body.get("temperature"), &body["seed"]), (None, &json!(7)));
}

#[test]
fn an_extractors_fields_come_from_the_recipe_or_the_rows_and_a_made_up_value_is_asked_about_again() {
    let mut project = Project::on("bert");
    project.edit_recipe("classify", "extract");
    let server = LargeModel::start(&mut project, |_, before| {
        Reply::Content(json!({"city": [if before == 0 { "Paris" } else { "Oslo" }], "item": []}).to_string())
    });
    write_texts(&project, ["send it to Oslo"]);
    assert_eq!(annotate(&project, &server, "").exits(0).lines()[0]["fields"], json!({"city": "Oslo"}));
    assert_eq!(server.count(), 2);

    project.edit_recipe("train = \"../train.jsonl\"\ntest = \"../test.jsonl\"", "labels = ['city', 'item']");
    assert_eq!(annotate(&project, &server, "").exits(0).lines()[0]["fields"], json!({"city": "Oslo"}));
    project.run("phase all").exits(2).says("toolkit annotate");
}

#[test]
fn a_text_that_always_breaks_the_server_is_not_trained_on_as_one_without_fields() {
    let mut project = Project::on("bert");
    project.edit_recipe("classify\"", "extract\"\nfields = ['city']");
    project
        .edit_recipe("train = \"../train.jsonl\"\ntest = \"../test.jsonl\"", "train = '../labelled.jsonl'");
    let server = LargeModel::start(&mut project, |text, _| match text {
        "poison" => Reply::Refusal("500 Down\r\nx-should-retry: false", String::new()),
        _ => Reply::Content(r#"{"city": ["Oslo"]}"#.into()),
    });
    write_texts(&project, ["to Oslo", "poison", "from Oslo"]);
    project.write("labelled.jsonl", annotate(&project, &server, "--concurrency 1").exits(3).stdout);
    let read = project.run("inspect labelled.jsonl --rows --kind extract --fields city").exits(0).lines();
    assert_eq!(Value::from_iter(read.iter().map(|row| row["text"].clone())), json!(["to Oslo", "from Oslo"]));
}

#[test]
fn the_tasks_other_files_are_checked_before_anything_is_paid_for() {
    let mut project = project();
    let server = LargeModel::start(&mut project, |text, _| right_label(text));
    write_texts(&project, ["late"]);
    project.write("labelled.jsonl", "");
    project.edit_recipe("'../labelled.jsonl'", "['../train.jsonl', '../labelled.jsonl']");
    project.edit_recipe("refund =", "Refund =");
    annotate(&project, &server, "").exits(2).says("it has `Refund`, and the rows have `refund`");
    assert_eq!(server.count(), 0);
}
