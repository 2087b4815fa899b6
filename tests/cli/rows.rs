//! Rule 2: what `prepare` makes of a file, and that every row is accounted for.

use serde_json::{Value, json};

use crate::project::{Project, jsonl, read_json, rows};

/// The training rows, and the report, for a file that is its own validation set.
pub fn prepared(task: &str, content: impl AsRef<[u8]>) -> (Value, Value) {
    let project = Project::empty();
    project.write("rows.txt", content);
    project.write(
        "recipes/default.toml",
        format!("[tasks.t]\ntrain = '../rows.txt'\nvalidation = '../rows.txt'\n{task}"),
    );
    let folder = project.ok("phase prepare").folder("prepare t");
    (read_json(folder.join("train.json")), read_json(folder.join("report.json")))
}

#[test]
fn rule_2_no_type_is_guessed_and_every_row_is_used_or_set_aside() {
    let csv =
        "\u{feff}Text, Category\r\none,NA\r\n\"two,\r\nlines\",null\r\n\r\n ,NA\r\nthree,007\r\nONE ,7\r\n";
    let (train, report) = prepared("kind = 'classify'", csv);
    assert_eq!(train[1], json!({"line": 3, "text": "two,\nlines", "answer": {"label": "null"}}));
    let summary = &report["splits"]["train"];
    assert_eq!(summary["labels"], json!({"007": 1, "7": 1, "NA": 1, "null": 1}));
    assert_eq!(summary["duplicates"], 1);
    assert_eq!(summary["conflicting_lines"], json!([7]));
    assert_eq!(report["set_aside"]["train"], json!([{"line": 5, "reason": "the text is empty"}]));
    assert_eq!(report["rows_read"], 10);
    assert_eq!(summary["rows"], 4);
    assert_eq!(report["splits"]["validation"]["rows"], 5);
}

#[test]
fn fields_may_be_an_object_spans_a_json_cell_or_columns() {
    let span = |start, end, label| json!({"start": start, "end": end, "label": label});
    let fields = json!({"text": "🙂 rug to Oslo", "fields": {"item": "rug", "city": "Oslo", "date": null}});
    let spans = json!({"text": "🙂 rug to Oslo", "spans": [span(9, 13, "city"), span(2, 5, "item")]});
    let expected = json!([
        {"name": "item", "values": ["rug"], "list": false},
        {"name": "city", "values": ["Oslo"], "list": false},
    ]);
    for (keys, content) in [
        ("", fields.to_string().as_str()),
        ("", spans.to_string().as_str()),
        ("", "text\tfields\n🙂 rug to Oslo\t{\"item\": \"rug\", \"city\": \"Oslo\"}"),
        (
            "text = 'mail'\nfields = ['item', 'city', 'date']",
            "mail;city;item;date\n🙂 rug to Oslo;Oslo;rug;\n",
        ),
    ] {
        let (mut train, _) = prepared(&format!("kind = 'extract'\n{keys}"), content);
        let mut found = train[0]["answer"]["fields"].take();
        for field in found.as_array_mut().unwrap() {
            field.as_object_mut().unwrap().remove("starts");
        }
        assert_eq!(found, expected, "{content}");
    }
}

#[test]
fn rule_2_a_row_too_long_to_train_on_is_set_aside_with_its_line() {
    let project = Project::new();
    let long = json!({"text": "lamp ".repeat(300), "fields": {"item": "lamp"}});
    project.write("train.jsonl", jsonl(&[rows(0..20), vec![long]].concat()));
    let run = project.ok("phase train --set tasks.intent={kind='extract',validation='../test.jsonl'} \
         --set models.tiny.train.epochs=0");
    let folder = run.says("1 rows set aside, on line 21").folder("train tiny");
    let report = read_json(folder.join("report.json"));
    assert_eq!(report["rows_used"], 20);
    assert_eq!(report["rows_set_aside"], 1);
    let history = read_json(folder.join("history.json"));
    assert_eq!(history["set_aside"][0]["line"], 21);
}

#[test]
fn prepare_points_out_what_will_hurt_and_evaluate_writes_the_wrong_rows() {
    let project = Project::new();
    let row = |text: &str, label: &str| json!({"text": text, "label": label});
    let more =
        vec![row("Where is it?", "Late"), row("where is it?", "refund"), row(&"lamp ".repeat(600), "late")];
    project.write("train.jsonl", jsonl(&[rows(0..240), more].concat()));
    project.write("validation.jsonl", jsonl(&rows(400..410)));
    let late = rows(301..302).remove(0);
    let mislabelled = row(late["text"].as_str().unwrap(), "refund");
    let mut test = rows(302..320);
    test.push(row("where, is it!", "lost"));
    test.push(mislabelled);
    project.write("test.jsonl", jsonl(&test));
    let mut run = project.ok("phase evaluate --set tasks.intent.validation=../validation.jsonl");
    for warning in [
        "repeats with another answer on line 242",
        "test: 1 rows have a near-duplicate in train, on line 19",
        "{\"Late\", \"late\"} differ only in case",
        "[\"Late\"] are rare",
        "training lacks [\"lost\"]",
        "the longest text has 600 words",
    ] {
        run = run.says(warning);
    }
    let wrong = std::fs::read_to_string(run.folder("evaluate tiny").join("wrong.test.jsonl")).unwrap();
    let wrong: Vec<Value> = wrong.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mislabelled = wrong.iter().find(|row| row["line"] == 20).unwrap();
    assert_eq!(mislabelled["given"]["label"], "late");
    assert_eq!(mislabelled["expected"]["label"], "refund");
    assert!(wrong.len() >= 2);
    assert!(wrong.is_sorted_by(|a, b| a["confidence"].as_f64() >= b["confidence"].as_f64()));
}
