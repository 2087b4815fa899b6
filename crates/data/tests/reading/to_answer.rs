//! Rows for a trained model to answer.

use serde_json::{Value, json};
use toolkit_data::ReadOptions;
use toolkit_runtime::error::describe;
use toolkit_runtime::text::pieces::shown;

use crate::files::*;

fn trained(columns: Value, given: ReadOptions) -> ReadOptions {
    given.like(&serde_json::from_value(columns).unwrap())
}

fn on_text() -> ReadOptions {
    trained(json!({"kind": "classify", "text": "text"}), ReadOptions::default())
}

/// Each row's text, or its error.
fn texts(name: &str, content: &str, options: &ReadOptions) -> Vec<String> {
    let files = folder(&[(name, content)]);
    let rows = options.unlabelled(&files.path().join(name)).unwrap();
    rows.map(|row| row.text.map_or_else(|error| describe(&error), |text| shown(&text).into())).collect()
}

#[test]
fn a_table_without_the_trained_column_is_never_read_as_lines_or_by_another_column() {
    for (name, content) in [
        ("f", "Ticket;Nachricht\n1;wo ist es\n2;zu spät\n"),
        ("f", "id,body\n1,where is it\n2,too late\n"),
        ("f.csv", "Nachricht\nwo ist mein Paket denn\nes kommt viel zu spät\n"),
        ("f", "{\"body\": \"a\"}\n{\"body\": \"b\"}\n"),
    ] {
        let found = texts(name, content, &on_text());
        assert_eq!(found.len(), 2, "{content}");
        assert!(
            found.iter().all(|error| error.contains("has no `text`") && error.contains("--text")),
            "{found:?}"
        );
    }
    let stated = ReadOptions { text: names(&["Nachricht"]), ..on_text() };
    assert_eq!(texts("f", "Ticket;Nachricht\n1;wo ist es\n", &stated), ["wo ist es"]);
}

#[test]
fn plain_lines_are_not_taken_for_a_table() {
    for lines in [
        "hello, where is it\nthanks, it came\n",
        "where is my E-ticket\n",
        "my E-mail\na U-turn\n",
        "my parcel\nText, call or email me\n",
        "I paid 1,200 for this rug\nit cost 3,400 in all\n",
    ] {
        assert_eq!(texts("f", lines, &on_text()), lines.lines().collect::<Vec<_>>());
    }
    assert_eq!(texts("f", "to O\nOslo B-city\n", &on_text()), ["to Oslo"]);
    assert_eq!(texts("f", "May\nid,text\n1,hello\n", &on_text()), ["hello"]);
}

#[test]
fn an_empty_cell_gets_no_answer_and_a_teacher_passes_over_it() {
    let table = "id,text\n1, \n2,hello\n";
    assert!(texts("f", table, &on_text())[0].contains("f:2: the text is empty"));
    assert_eq!(on_text().texts(&folder(&[("f", table)]).path().join("f")).unwrap(), ["hello"]);
}

#[test]
fn a_model_of_several_texts_takes_its_columns_or_only_a_text() {
    let columns =
        json!({"kind": "classify", "text": "via", "texts": ["via", "body"], "template": "{via}: {body}"});
    let rows = jsonl([
        json!({"body": "b", "via": "a"}),
        json!({"texts": {"via": "a", "body": "b"}}),
        json!({"text": "a: b"}),
        json!({"body": "b"}),
    ]);
    let found = texts("f", &rows, &trained(columns.clone(), ReadOptions::default()));
    assert_eq!(found[..3], ["a: b"; 3]);
    assert!(found[3].contains("has no `via`"));
    let renamed = trained(columns, ReadOptions { text: names(&["x", "y"]), ..ReadOptions::default() });
    assert_eq!(texts("f", "y,x\nb,a\n", &renamed), ["a: b"]);
}

#[test]
fn a_request_may_give_its_only_text_a_usual_name() {
    let text = |row: Value| on_text().requested(row.as_object().unwrap().clone(), 1).text.ok();
    assert_eq!(text(json!({"id": "7", "input": "a"})).as_deref(), Some("a"));
    assert_eq!(text(json!({"title": "a", "body": "b"})), None);
}
