//! Rows with a label and spans or fields.

use serde_json::json;
use toolkit_data::ReadOptions;
use toolkit_runtime::columns::Kind;

use crate::files::{folder, jsonl, lines, names, refused, rows};

fn joint() -> ReadOptions {
    ReadOptions { kind: Some(Kind::Joint), ..ReadOptions::default() }
}

#[test]
fn every_form_that_has_a_label_and_spans_gives_both() {
    let span = json!({"start": 3, "end": 7, "label": "city"});
    let result = |text: &str, label: &str, spans: &[serde_json::Value]| {
        let mut results = vec![json!({"from_name": "intent", "value": {"choices": [label]}})];
        results.extend(spans.iter().map(|span| json!({"from_name": "slots", "value": span})));
        json!({"data": {"text": text}, "annotations": [{"result": results}]})
    };
    for content in [
        jsonl([
            json!({"text": "to Oslo", "label": "go", "spans": [span]}),
            json!({"text": "stop now", "label": "halt", "spans": []}),
        ]),
        "text;Intent;entities\nto Oslo;go;[[3, 7, 'city']]\nstop now;halt;[]\n".into(),
        "# intent = go\nto O\nOslo B-city\n\n# intent = halt\nstop O\nnow O\n".into(),
        "nlu:\n- intent: go\n  examples: |\n    - to [Oslo](city)\n- intent: halt\n  examples: |\n    - stop now\n".into(),
        json!([
            result("to Oslo", "go", &[json!({"start": 3, "end": 7, "labels": ["city"]})]),
            result("stop now", "halt", &[])
        ])
        .to_string(),
    ] {
        assert_eq!(rows(&content, &joint()), ["to Oslo => city@3=Oslo, go", "stop now => halt"], "{content}");
    }
}

#[test]
fn spans_and_fields_of_one_row_are_both_read() {
    let row = json!({
        "text": "to Oslo", "label": "go", "spans": [[3, 7, "city"]], "fields": {"city": "Oslo", "speed": "slow"}
    });
    assert_eq!(rows(jsonl([row]), &joint()), ["to Oslo => city@3=Oslo, go, speed=slow"]);
}

const SHEET: &str = "id,message,category,priority,order,status\n\
    1,where is order A17 now,late,High,A17,open\n\
    2,order B22 arrived in pieces,broken,low,B22,open\n\
    3,nothing has come so far,late,high ,,done\n\
    4,the lid of it is cracked,broken,low,,done\n\
    5,still waiting for C31 here,late,High,C31,open\n\
    6,one more with no label,,low,,open\n";

#[test]
fn a_sheets_other_columns_are_its_fields_and_a_choice_has_one_spelling() {
    let expected = [
        "where is order A17 now => late, order=A17, priority=High",
        "order B22 arrived in pieces => broken, order=B22, priority=low",
        "nothing has come so far => late, priority=High",
        "the lid of it is cracked => broken, priority=low",
        "still waiting for C31 here => late, order=C31, priority=High",
        "aside 7",
    ];
    assert_eq!(rows(SHEET, &joint()), expected);
    let fields = Some(vec!["priority".into(), "order".into()]);
    assert_eq!(
        rows(SHEET, &ReadOptions { label: names(&["category"]), fields, ..ReadOptions::default() }),
        expected
    );
}

#[test]
fn a_later_file_is_read_by_the_columns_that_training_had() {
    let folder =
        folder(&[("train", SHEET), ("new", "order,priority,message,category\nD4,low,D4 is lost,late\n")]);
    let trained = joint().read_file(&folder.path().join("train")).unwrap().columns;
    let later = joint().like(&trained).read_file(&folder.path().join("new")).unwrap();
    assert_eq!(lines(&later, 0), ["D4 is lost => late, order=D4, priority=low"]);
}

#[test]
fn a_file_that_lacks_a_part_or_has_lists_of_labels_is_refused() {
    refused(jsonl([json!({"text": "to Oslo", "label": "go"})]), &joint(), &["no `fields`"]);
    refused(jsonl([json!({"text": "to Oslo", "spans": [[3, 7, "city"]]})]), &joint(), &["no `label`"]);
    let mistyped = ReadOptions { spans: Some("spanz".into()), fields: Some(vec!["order".into()]), ..joint() };
    refused(SHEET, &mistyped, &["spanz"]);
    let several = json!({"text": "to Oslo", "labels": ["go", "far"], "fields": {"city": "Oslo"}});
    refused(jsonl([several]), &joint(), &["one label a row"]);
}
