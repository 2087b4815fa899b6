//! Seeded properties of the readers: what is written comes back, and no input makes them panic.

use std::io::{BufReader, Cursor};
use std::path::Path;

use rand::prelude::*;
use serde_json::{Value, json};
use toolkit_runtime::columns::{Columns, Kind};
use toolkit_runtime::error::{Exit, contain_panic};
use toolkit_runtime::files::env;
use toolkit_runtime::row::{Line, Row};

use crate::formats;
use crate::infer_task::infer_task;
use crate::options::ReadOptions;
use crate::reading::Labelled;

/// `capacity` sets where the stream's chunks end.
fn read(bytes: &[u8], kind: Kind, capacity: usize) -> anyhow::Result<Vec<Row>> {
    let options = ReadOptions::default().for_kind(kind);
    let input = BufReader::with_capacity(capacity, Cursor::new(bytes.to_vec()));
    let mut split = Labelled::default();
    for record in formats::stream(Box::new(input), "f", &options)? {
        let record = record?;
        let line = Line::Number(record.line);
        split.add(record, line, &options)?;
    }
    Ok(split.rows)
}

fn awkward(random: &mut StdRng) -> String {
    let pieces = [
        "a", " ", ",", ";", "\t", "|", "\"", "\n", "\\", "{", "}", "[", "#", "é", "東", "🙂", "\u{2028}",
        "NA", "text",
    ];
    let mut text = String::from("x");
    for _ in 0..random.random_range(0..8) {
        text.push_str(pieces.choose(random).unwrap());
    }
    text
}

fn as_table(pairs: &[(String, String)], separator: u8) -> String {
    let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    table.write_record(["label", "text"]).unwrap();
    for (text, label) in pairs {
        table.write_record([label, text]).unwrap();
    }
    String::from_utf8(table.into_inner().unwrap()).unwrap()
}

/// The pairs of text and label as a file of each text format, with either line ending and in UTF-16.
fn written(pairs: &[(String, String)]) -> Vec<Vec<u8>> {
    let objects: Vec<_> = pairs.iter().map(|(text, label)| json!({"text": text, "label": label})).collect();
    let mut texts: Vec<String> = b",;\t|".iter().map(|separator| as_table(pairs, *separator)).collect();
    texts.push(objects.iter().map(|object| format!("{object}\n")).collect());
    texts.push(json!(objects).to_string());
    texts.push(format!("{:#}", json!(objects)));
    let mut files = Vec::new();
    for text in texts {
        files.push(text.replace('\n', "\r\n").into_bytes());
        files.push(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect());
        files.push(text.into_bytes());
    }
    files
}

#[test]
fn rows_come_back_from_every_text_format_wherever_the_chunks_end() {
    let mut random = StdRng::seed_from_u64(0);
    for _ in 0..60 {
        let pairs: Vec<_> =
            (0..random.random_range(1..6)).map(|_| (awkward(&mut random), awkward(&mut random))).collect();
        for bytes in written(&pairs) {
            let rows = read(&bytes, Kind::Classify, random.random_range(8..99))
                .unwrap_or_else(|error| panic!("{error}: {bytes:?}"));
            let found: Vec<_> =
                rows.iter().map(|row| (row.text.clone(), row.answer.items()[0].0.to_owned())).collect();
            assert_eq!(found, pairs, "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

#[test]
fn lines_count_through_quoted_breaks_blank_rows_and_any_ending() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "text;label\n\"a\nb\";x\n\n;\n5\" \"nail\";y\n\"c \"\"d\"\"\";z".replace('\n', end);
        let rows = read(text.as_bytes(), Kind::Classify, 99).unwrap();
        let found: Vec<_> = rows.iter().map(|row| format!("{} {}", row.line, row.text)).collect();
        assert_eq!(found, ["2 a\nb", "6 5\" \"nail\"", "7 c \"d\""]);
    }
}

#[test]
fn a_stray_quote_cannot_swallow_rows_and_mixed_encodings_are_refused() {
    for (bytes, message) in [
        (&b"text,label\n\"open,a\nlost,b\n\"next\",c\n"[..], "f:2: a quoted cell does not end"),
        (b"label,text\na,\"open\nb,lost\n", "f:2: a quoted cell does not end"),
        (b"text,label\ncaf\xe9,a\ncaf\xc3\xa9,b\n", "f:3: this line is not UTF-8"),
        (b"text,label\ncaf\xc3\xa9,a\ncaf\xe9,b\n", "f:3: this line is not UTF-8"),
        (b"[{\"text\": \"a\", \"label\": \"b\"},\n", "f:2: the file ends inside its JSON"),
    ] {
        let error = read(bytes, Kind::Classify, 99).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

/// Puts a random byte, or a piece of one of the `seeds`, in place of up to three bytes.
fn damage(bytes: &mut Vec<u8>, seeds: &[Vec<u8>], random: &mut StdRng) {
    let start = random.random_range(0..=bytes.len());
    let other = seeds.choose(random).unwrap();
    let patch: Vec<u8> = if random.random_bool(0.3) {
        vec![random.random()]
    } else {
        let from = random.random_range(0..other.len());
        let length = random.random_range(0..9);
        other[from..].iter().take(length).copied().collect()
    };
    let replaced: usize = random.random_range(0..4);
    let end = bytes.len().min(start + replaced);
    bytes.splice(start..end, patch);
}

/// `FUZZ_ROUNDS` makes it run longer.
#[test]
fn damaged_files_are_read_or_refused_as_bad_input() {
    let mut random = StdRng::seed_from_u64(0);
    let mut seeds = written(&[("é, \"x\"".into(), "a".into())]);
    seeds.extend(
        [
            "sep=;\ntext;spans\né🙂;[[0, 1, \"a\"]]\n",
            "# c\n1\t#\tB-a\n2\té\tI-a\n\n-DOCSTART- O\nx O\n",
            r#"{"text": "é🙂 x", "tokens": ["é🙂", "x"], "tags": ["B-a", "O"]}"#,
            r#"[{"data": {"t": "é🙂"}, "annotations": [{"result": [{"value": {"start": 0, "end": 2, "labels": ["a"]}}]}]}]"#,
            r#"{"messages": [{"role": "user", "content": [{"text": "x"}]}, {"role": "assistant", "content": "{\"a\": [1]}"}]}"#,
        ]
        .map(Vec::from),
    );
    let rounds: usize = env("FUZZ_ROUNDS").map_or(5000, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let mut bytes = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            damage(&mut bytes, &seeds, &mut random);
        }
        for kind in [Kind::Classify, Kind::Extract] {
            if let Err(error) = contain_panic(|| read(&bytes, kind, 64)) {
                assert_eq!(Exit::of(&error), Exit::BadInput, "{error:?}: {bytes:?}");
            }
        }
    }
}

fn in_file<T>(content: &str, with: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), content).unwrap();
    with(file.path())
}

fn first_answer(content: &str, options: &ReadOptions) -> Value {
    let row = in_file(content, |path| options.labelled(&[path.into()])).unwrap().rows.remove(0);
    row.answer.to_json(&row.text)
}

#[test]
fn plain_lines_are_not_taken_for_tags_or_a_header() {
    let texts = |content| -> Vec<String> {
        in_file(content, |path| {
            ReadOptions::default().unlabelled(path).unwrap().map(|row| row.text.unwrap()).collect()
        })
    };
    for lines in ["where is my E-ticket\n", "my E-mail\na U-turn\n", "my parcel\nText, call or email me\n"] {
        assert_eq!(texts(lines), lines.lines().collect::<Vec<_>>());
    }
    assert_eq!(texts("to O\nOslo B-city\n"), ["to Oslo"]);
    assert_eq!(texts("May\nid,text\n1,hello\n"), ["hello"]);
}

#[test]
fn after_a_spaced_separator_a_quote_opens_only_a_cell_that_it_closes() {
    let table = "label, text\na,  \"x, \"\"y\"\"\"\nb, z\nc, \"Good\" value\nd, \"open\ne, \"last\"";
    for end in ["\n", "\r\n", "\r"] {
        let rows = read(table.replace('\n', end).as_bytes(), Kind::Classify, 99).unwrap();
        let texts: Vec<_> = rows.iter().map(|row| row.text.as_str()).collect();
        assert_eq!(texts, ["x, \"y\"", "z", "\"Good\" value", "\"open", "last"]);
    }
}

#[test]
fn a_cell_spells_a_list_of_values_and_a_label_outranks_a_completion() {
    let fields = Some(["a", "b", "c"].map(String::from).into());
    let extract = ReadOptions { kind: Some(Kind::Extract), fields, ..ReadOptions::default() };
    let table = "text;a;b;c\nx y [1];\"[\"\"x\"\",\"\"y\"\"]\";[];[1]\n";
    assert_eq!(first_answer(table, &extract)["fields"], json!({"a": ["x", "y"], "c": "[1]"}));
    let classify = ReadOptions::default().for_kind(Kind::Classify);
    let row = r#"{"prompt": "q", "completion": "a long reply", "label": "good"}"#;
    assert_eq!(first_answer(row, &classify)["label"], "good");
    let row = r#"{"prompt": "q", "completion": "refund", "category": "batch 3"}"#;
    assert_eq!(first_answer(row, &classify)["label"], "refund");
}

#[test]
fn a_file_is_scored_as_the_training_files_were_read() {
    let like = |columns: Value| {
        let columns: Columns = serde_json::from_value(columns).unwrap();
        ReadOptions::default().for_kind(columns.kind).like(&columns)
    };
    let queues = like(json!({"kind": "classify", "text": "text", "label": "Queues"}));
    assert_eq!(first_answer("text;Queues\nx;[1,2]\n", &queues)["labels"], json!(["1", "2"]));
    let wide = like(json!({"kind": "extract", "text": "text", "offsets": "utf16"}));
    assert_eq!(
        first_answer(r#"{"text": "🙂ab c", "spans": [[2, 4, "x"]]}"#, &wide)["fields"],
        json!({"x": "ab"})
    );
}

#[test]
fn inferring_a_task_tells_of_broken_spans_and_makes_no_classifier_of_them() {
    for (row, message) in [
        (r#"{"tokens": ["a", "b"], "tags": [0, 1]}"#, ":1: the tag 0 has no name"),
        (r#"{"text": "ab", "spans": [[1, 9, "x"]]}"#, ":1: span"),
    ] {
        let inferred = in_file(row, |path| infer_task(path, &ReadOptions::default()));
        let error = format!("{:#}", inferred.err().unwrap());
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn inferring_a_task_takes_neither_nested_details_nor_a_chance_length_for_spans() {
    let found = |rows: Vec<Value>| {
        in_file(&json!(rows).to_string(), |path| infer_task(path, &ReadOptions::default())).unwrap()
    };
    let post = |mood| json!({"text": "so it goes", "mood": mood, "entities": {"links": [{"at": 1}]}});
    assert_eq!(found(["up", "down", "up", "down"].map(post).into()).label.as_deref(), Some("mood"));
    let words = |count| json!({"tokens": vec!["w"; count], "labels": ["a", "b"]});
    assert_eq!(found([3, 2, 4].map(words).into()).kind, Some(Kind::Classify));
}
