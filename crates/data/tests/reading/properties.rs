//! Seeded properties: spans keep their text in any script and unit, and what Python prints is read back.

use rand::prelude::*;
use serde_json::{Value, json};
use toolkit_data::ReadOptions;
use toolkit_runtime::columns::Offsets;

use crate::files::{classify, extract, folder, jsonl, rows};

const WORDS: [&str; 12] =
    ["a", "Oslo", "Zoë", "e\u{301}", "東京", "दिल्ली", "🙂", "👩‍👩‍👧", "𝔘𝔫𝔦", "שלום", "İß", "\u{fffd}"];

fn length(text: &str, unit: Offsets) -> usize {
    match unit {
        Offsets::CodePoints => text.chars().count(),
        Offsets::Utf16 => text.encode_utf16().count(),
        Offsets::Bytes => text.len(),
    }
}

#[test]
fn a_span_read_in_any_unit_is_written_back_in_code_points_around_the_same_text() {
    let mut random = StdRng::seed_from_u64(0);
    for unit in [Offsets::CodePoints, Offsets::Utf16, Offsets::Bytes] {
        let mut given = Vec::new();
        let mut expected = Vec::new();
        for _ in 0..200 {
            let mut text = String::new();
            let mut spans = [Vec::new(), Vec::new()];
            for _ in 0..random.random_range(1..8) {
                let word = WORDS.choose(&mut random).unwrap();
                if random.random_bool(0.5) {
                    for (list, unit) in spans.iter_mut().zip([unit, Offsets::CodePoints]) {
                        let start = length(&text, unit);
                        list.push(json!({"start": start, "end": start + length(word, unit), "label": "x"}));
                    }
                }
                text += word;
                text += ["", " ", "\r\n", "\u{a0}"].choose(&mut random).unwrap();
            }
            given.push(json!({"text": text, "spans": spans[0]}));
            expected.push(json!(spans[1]));
        }
        let folder = folder(&[("f", jsonl(given))]);
        let read =
            ReadOptions { offsets: Some(unit), ..extract() }.read_file(&folder.path().join("f")).unwrap();
        let found: Vec<Value> =
            read.splits[0].rows.iter().map(|row| row.answer.to_json(&row.text)["spans"].take()).collect();
        assert_eq!(found, expected, "{unit}");
    }
}

/// As Python's `repr` spells a string.
fn repr(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    format!("{quote}{}{quote}", text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}")))
}

#[test]
fn a_list_of_any_labels_is_read_as_python_and_numpy_print_it() {
    let mut random = StdRng::seed_from_u64(0);
    let pieces = ["a", "'", "\"", "\\", ",", " b", "]", "[", "(", "None", "é", "🙂"];
    for separator in [", ", " "] {
        let mut table = csv::Writer::from_writer(Vec::new());
        table.write_record(["text", "labels"]).unwrap();
        let mut expected = Vec::new();
        for row in 0..200 {
            let mut label =
                |start: &str| start.to_owned() + &pieces.sample(&mut random, 3).copied().collect::<String>();
            let labels = [label("x"), label("y")];
            table
                .write_record([
                    format!("row {row}"),
                    format!("[{}]", labels.each_ref().map(|one| repr(one)).join(separator)),
                ])
                .unwrap();
            expected.push(format!("row {row} => [{}]", labels.join(" ")));
        }
        assert_eq!(rows(table.into_inner().unwrap(), &classify()), expected);
    }
}
