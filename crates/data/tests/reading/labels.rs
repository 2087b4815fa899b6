//! The ways of writing labels, and clean labels that look like them.

use serde_json::{Value, json};
use toolkit_data::ReadOptions;

use crate::files::*;

const TEXTS: [&str; 4] =
    ["the lid is cracked", "it came too late", "late and also cracked", "the box is torn"];

fn table(header: &str, cells: [&str; 4]) -> String {
    let rows: String = TEXTS.iter().zip(cells).map(|(text, cell)| format!("{text}\t{cell}\n")).collect();
    format!("text\t{header}\n{rows}")
}

fn objects(column: &str, cells: Value) -> String {
    jsonl(TEXTS.iter().zip(cells.as_array().unwrap()).map(|(text, cell)| json!({"text": text, column: cell})))
}

fn answers(content: String, options: &ReadOptions) -> Vec<String> {
    rows(content, options).iter().map(|row| row.rsplit(" => ").next().unwrap().into()).collect()
}

#[test]
fn every_way_of_writing_several_labels_gives_the_same_lists() {
    let marks = |broken: f64, late: f64| json!({"broken": broken, "late": late});
    for content in [
        table("tags", ["broken", "late", "late|broken", "broken"]),
        table("Themes", ["broken", "late", "late; broken", "broken"]),
        table("category", ["broken", "late", "broken, late", "broken"]),
        table("label", ["['broken']", "['late']", "['late', 'broken']", "['broken']"]),
        table("Themes", ["['broken']", "['late']", "['late' 'broken']", "[\"broken\"]"]),
        table("label", ["('broken',)", "{'late'}", "('late', 'broken')", "{'broken'}"]),
        table("label", ["[broken]", "[late]", "[late, broken]", "[broken]"]),
        table("late\tbroken", ["0\t1", "1\t0", "1\t1", "\t1"]),
        table("broken\tsplit\tlate", ["TRUE\ta\tFALSE", "0.0\ta\t1.0", "1\tb\t1", "1\tb\t0"]),
        objects("label", json!(["broken", "late", ["late", "broken"], "broken"])),
        objects("cats", json!([marks(1.0, 0.0), marks(0.0, 1.0), marks(1.0, 1.0), marks(1.0, 0.0)])),
        format!(
            "__label__broken {}\n{} __label__late\n__label__late __label__broken {}\n__label__broken\t{}",
            TEXTS[0], TEXTS[1], TEXTS[2], TEXTS[3]
        ),
    ] {
        let expected = TEXTS.iter().zip(["broken", "late", "broken late", "broken"]);
        assert_eq!(
            inferred(&content),
            Vec::from_iter(expected.map(|(text, labels)| format!("{text} => [{labels}]"))),
            "{content}"
        );
    }
}

#[test]
fn a_list_of_0s_and_1s_marks_labels_by_place_and_a_list_of_class_numbers_does_not() {
    let marks = json!([[1, 0, 0], [0, 0, 1], [1, 0, 1], [0, 0, 0]]);
    assert_eq!(answers(objects("labels", marks.clone()), &classify()), ["[0]", "[2]", "[0 2]", "[]"]);
    let named = ReadOptions { tags: Some(["broken", "wet", "late"].map(String::from).into()), ..classify() };
    assert_eq!(answers(objects("labels", marks), &named), ["[broken]", "[late]", "[broken late]", "[]"]);
    assert_eq!(
        answers(table("label", ["[1. 0.]", "[0. 1.]", "[0. 1.]", "[1. 0.]"]), &classify()),
        ["0", "1", "1", "0"]
    );
    let numbers = objects("labels", json!([[1], [0], [0, 1], []]));
    assert_eq!(answers(numbers, &classify()), ["[1]", "[0]", "[0 1]", "[]"]);
    refused(
        objects("labels", json!([[1, 0, 0], [0, 1], [1, 1, 0], [0, 0, 1]])),
        &classify(),
        &["3 places", "2 in"],
    );
}

#[test]
fn marks_of_which_each_row_has_one_are_one_label() {
    assert_eq!(
        answers(table("broken\tlate", ["1\t0", "0\t1", "\t", "1\t0"]), &classify()),
        ["broken", "late", "broken", "aside 4"]
    );
    refused(objects("cats", json!([{"a": 1}, {"a": 0.6}])), &classify(), &[":2", "`a` is 0.6"]);
}

#[test]
fn a_label_that_only_looks_like_a_list_or_a_number_stays_as_it_is() {
    for cells in [
        ["box|lid", "box|side", "time|late", "box|lid"],
        ["Home, garden", "Toys", "Toys", "Home, garden"],
        ["box", "box|lid", "time", "box|side"],
        ["1.0", "1.1", "1.10", "1"],
        ["1", "1,5", "5", "1"],
        ["E-mail", "S-Bahn", "E-shop", "E-mail"],
        ["007", "7", "NA", "null"],
        ["1.0", "0.0", "1.0", "0.0"],
        ["[1]", "[deleted]", "x", "[1]"],
        ["-1", "0", "1", "-1"],
    ] {
        assert_eq!(answers(table("label", cells), &classify()), cells);
    }
    let whole = ReadOptions { label_separator: Some("none".into()), ..classify() };
    assert_eq!(answers(table("label", ["a", "b", "a|b", "a"]), &whole), ["a", "b", "a|b", "a"]);
}

#[test]
fn whole_numbers_take_one_spelling_across_splits_and_from_a_model() {
    assert_eq!(answers(table("label", ["1", "0.0", "1.0", "2"]), &classify()), ["1", "0", "1", "2"]);
    let files = folder(&[
        ("a", table("label", ["1", "0", "1", "0"])),
        ("b", table("label", ["1.0", "", "0.0", "1.0"])),
    ]);
    let dataset = classify().read(&["a", "b"].map(|name| vec![files.path().join(name)])).unwrap();
    assert_eq!(lines(&dataset, 1)[0], "the lid is cracked => 1");
    let trained = ReadOptions { known_labels: vec!["0.0".into(), "1.0".into()], ..classify() };
    assert_eq!(answers(table("label", ["1", "0", "1", "0"]), &trained), ["1.0", "0.0", "1.0", "0.0"]);
}

#[test]
fn a_blank_label_is_set_aside_and_labels_that_mean_nothing_are_refused() {
    assert_eq!(answers(table("label", ["a", " ", "", "b"]), &classify()), ["a", "b", "aside 3", "aside 4"]);
    assert_eq!(answers(objects("label", json!(["a", null, "b"])), &classify()), ["a", "b", "aside 2"]);
    refused(objects("label", json!([1, "2", true, 1])), &classify(), &["true", "numbers"]);
    refused(table("label", ["-1"; 4]), &classify(), &["every label is -1"]);
    refused(objects("label", json!([null, null])), &classify(), &["no rows that can be used", "-1"]);
}

#[test]
fn a_mark_is_read_whatever_its_name_and_one_that_says_nothing_is_refused_or_set_aside() {
    let named = table("billing\torder_status\tquery", ["1\t0\t0", "0\t1\t1", "1\t1\t0", "0\t0\t1"]);
    assert_eq!(
        answers(named, &classify()),
        ["[billing]", "[order_status query]", "[billing order_status]", "[query]"]
    );
    let unsure = table("a\tb", ["1\t0", "0\t1", "1\t1", "0\t1"]) + "one more text here\t?\t1\n";
    refused(unsure, &classify(), &["f:6", "`a` is \"?\""]);
    let hidden = objects("labels", json!([[1, 0, 1], [-1, -1, -1], [0, 1, 0]]));
    assert_eq!(answers(hidden, &classify()), ["[0 2]", "[1]", "aside 2"]);
    assert_eq!(
        answers(table("label", ["1 0 1", "0 1 0", "0 0 0", "1 0 0"]), &classify()),
        ["[0 2]", "[1]", "[]", "[0]"]
    );
    refused(objects("labels", json!([[0.9, 0.1], [0, 1]])), &classify(), &["probabilities"]);
}
